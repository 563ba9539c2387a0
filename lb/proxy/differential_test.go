package proxy_test

import (
	"bufio"
	"bytes"
	"crypto/tls"
	"fmt"
	"hash/crc32"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"net/http/httptrace"
	"net/textproto"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"panacea/internal/config"
	"panacea/internal/testutil"
	"panacea/lb"
)

// These tests run seeded random exchanges directly and through each proxyVariant, and compare what both ends saw.

// exchangeSpec is one request and its response. Both ends derive it from the seed in the request's path.
type exchangeSpec struct {
	seed                                    uint64
	requestSize, responseSize, interimCount int
	status                                  int
	requestChunked, responseChunked         bool
	respondsEarly, slowService, slowClient  bool
	// The rest are forms that only HTTP/1.1 has.
	codings, chunkPadding, requestSuffix, responseSuffix string
}

func newExchangeSpec(seed uint64) exchangeSpec {
	random := rand.New(rand.NewPCG(seed, 0))
	oneIn := func(n int) bool { return random.IntN(n) == 0 }
	textOneIn := func(n int, text string) string {
		if oneIn(n) {
			return text
		}
		return ""
	}
	sizes := []int{0, 1, 700, 32<<10 + 1, 300_000}
	return exchangeSpec{
		seed: seed, requestSize: sizes[random.IntN(len(sizes))], responseSize: sizes[random.IntN(len(sizes))],
		interimCount: []int{0, 0, 1, 40}[random.IntN(4)], status: []int{200, 202, 202, 426}[random.IntN(4)],
		requestChunked: oneIn(2), responseChunked: oneIn(2), respondsEarly: oneIn(2), slowService: oneIn(3), slowClient: oneIn(2),
		codings: textOneIn(3, "gzip, "), chunkPadding: textOneIn(3, strings.Repeat("0", 20)),
		requestSuffix: textOneIn(3, "\r\n"), responseSuffix: textOneIn(3, "\r\n"),
	}
}

func parseExchangeSpec(path string) exchangeSpec {
	seed, _ := strconv.ParseUint(strings.TrimPrefix(path, "/"), 10, 64)
	return newExchangeSpec(seed)
}

// pacedReader returns a few short pieces with pauses, and then the rest.
type pacedReader struct {
	io.Reader
	pauseCount int
}

func paceReader(reader io.Reader, slow bool) io.Reader {
	if !slow {
		return reader
	}
	return &pacedReader{reader, 3}
}

func (r *pacedReader) Read(p []byte) (int, error) {
	if r.pauseCount > 0 {
		r.pauseCount--
		time.Sleep(15 * time.Millisecond)
		p = p[:min(len(p), 4000)]
	}
	return r.Reader.Read(p)
}

func digestBody(reader io.Reader) string {
	hash := crc32.NewIEEE()
	size, err := io.Copy(hash, reader)
	return fmt.Sprintf("%d bytes, CRC %08x, error %v", size, hash.Sum32(), err)
}

// serviceLog has what the service saw of each request, by seed.
type serviceLog struct{ sync.Map }

func (l *serviceLog) takeEntry(t testing.TB, seed uint64) (entry string) {
	testutil.WaitUntil(t, testTimeout, fmt.Sprint("the service to read request ", seed), func() bool {
		value, found := l.LoadAndDelete(seed)
		entry, _ = value.(string)
		return found
	})
	return entry
}

func (s exchangeSpec) encodeMessage(head string, size int, chunked bool) string {
	body := randomBytes(size)
	if !chunked {
		return fmt.Sprintf("%sContent-Length: %d\r\n\r\n%s", head, size, body)
	}
	message := head + "Transfer-Encoding: " + s.codings + "chunked\r\n\r\n"
	if size > 0 {
		message += fmt.Sprintf("%s%x\r\n%s\r\n", s.chunkPadding, size, body)
	}
	return message + "0\r\n\r\n"
}

// unpaddedChunks decodes a chunked body, whatever the number of leading zeros.
type unpaddedChunks struct {
	reader *bufio.Reader
	left   int
}

func (c *unpaddedChunks) Read(p []byte) (int, error) {
	if c.left == 0 {
		line, _ := c.reader.ReadString('\n')
		size, err := strconv.ParseUint(strings.TrimSpace(line), 16, 31)
		c.left = int(size)
		if err != nil {
			return 0, err
		}
		if size == 0 {
			_, _ = c.reader.Discard(2)
			return 0, io.EOF
		}
	}
	n, err := c.reader.Read(p[:min(len(p), c.left)])
	c.left -= n
	if c.left == 0 {
		_, err = c.reader.Discard(2)
	}
	return n, err
}

// readMessage accepts the forms that net/http refuses. It returns an empty startLine at the end of the input.
func readMessage(reader *bufio.Reader) (startLine string, header textproto.MIMEHeader, body io.Reader) {
	text := textproto.NewReader(reader)
	for err := error(nil); startLine == ""; {
		if startLine, err = text.ReadLine(); err != nil {
			return "", nil, strings.NewReader("")
		}
	}
	header, _ = text.ReadMIMEHeader()
	if header.Get("Transfer-Encoding") != "" {
		return startLine, header, &unpaddedChunks{reader: reader}
	}
	size, _ := strconv.ParseInt(header.Get("Content-Length"), 10, 64)
	return startLine, header, io.LimitReader(reader, size)
}

func (l *serviceLog) serveRaw(conn *net.TCPConn) {
	for reader := bufio.NewReader(conn); ; {
		startLine, header, body := readMessage(reader)
		if startLine == "" {
			return
		}
		spec := parseExchangeSpec(strings.Fields(startLine)[1])
		head := strings.Repeat("HTTP/1.1 102 Processing\r\n\r\n",
			spec.interimCount) + fmt.Sprintf("HTTP/1.1 %d Status\r\n", spec.status)
		if spec.status == http.StatusUpgradeRequired {
			head += "Connection: Upgrade\r\nUpgrade: websocket\r\n"
		}
		response := strings.NewReader(spec.encodeMessage(head, spec.responseSize, spec.responseChunked) + spec.responseSuffix)
		respond := sync.OnceFunc(func() { _, _ = io.Copy(conn, paceReader(response, spec.slowService)) })
		if spec.respondsEarly {
			respond()
		}
		l.Store(spec.seed, fmt.Sprint(startLine, header["Transfer-Encoding"], digestBody(paceReader(body, spec.slowService))))
		respond()
	}
}

// runRawConnection pipelines one to three requests, perhaps half-closes, and returns what both ends saw.
func runRawConnection(t testing.TB, address string, secure bool, seed uint64, log *serviceLog) (transcript string) {
	conn, err := net.Dial("tcp", address)
	testutil.Must(t, err)
	defer conn.Close()
	testutil.Must(t, conn.SetDeadline(time.Now().Add(testTimeout)))
	if secure {
		conn = tls.Client(conn, &tls.Config{RootCAs: testRoots, ServerName: "localhost"})
	}
	var specs []exchangeSpec
	for index := range 1 + seed%3 {
		specs = append(specs, newExchangeSpec(seed*10+index))
	}
	var writer sync.WaitGroup
	defer writer.Wait()
	writer.Go(func() {
		for _, spec := range specs {
			request := spec.encodeMessage(fmt.Sprintf("POST /%d HTTP/1.1\r\nHost: a\r\n", spec.seed),
				spec.requestSize, spec.requestChunked)
			if _, err := io.Copy(conn, paceReader(strings.NewReader(request+spec.requestSuffix),
				spec.slowClient)); err != nil {
				t.Errorf("send request %d: %v", spec.seed, err)
			}
		}
		if seed%2 == 0 {
			_ = conn.(halfCloser).CloseWrite()
		}
	})
	reader := bufio.NewReader(conn)
	for _, spec := range specs {
		startLine, header, body := readMessage(reader)
		interimCount := 0
		for ; strings.HasPrefix(startLine, "HTTP/1.1 1"); interimCount++ {
			startLine, header, body = readMessage(reader)
		}
		transcript += fmt.Sprintln(interimCount, startLine, header["Transfer-Encoding"], header["Upgrade"],
			header["Connection"], digestBody(paceReader(body, spec.slowClient)))
		transcript += log.takeEntry(t, spec.seed) + "\n"
	}
	return transcript
}

// compareSeeds runs the seeds as one burst directly, and then as one burst through the balancer.
func compareSeeds(t testing.TB, seedCount int, run func(seed uint64, direct bool) string) {
	transcripts := map[bool][]string{true: make([]string, seedCount), false: make([]string, seedCount)}
	for direct, results := range transcripts {
		var burst sync.WaitGroup
		for seed := range results {
			burst.Go(func() { results[seed] = run(uint64(seed), direct) })
		}
		burst.Wait()
	}
	for seed, expected := range transcripts[true] {
		if actual := transcripts[false][seed]; actual != expected || strings.Count(expected, "error <nil>") < 2 {
			t.Errorf("seed %d through the balancer:\n%s\ndirectly:\n%s", seed, actual, expected)
		}
	}
}

func TestDifferential_HTTP1Wire(t *testing.T) {
	t.Parallel()
	engines := map[string]proxyVariant{"plain": {}, "tls": {secure: true}, "two sites": {remote: true},
		"tcp": {Forwarding: config.Forwarding{Protocol: config.TCP}}}
	for name, e := range engines {
		for _, serial := range []bool{false, true} {
			t.Run(fmt.Sprintf("%s, serial=%t", name, serial), func(t *testing.T) {
				t.Parallel()
				var log serviceLog
				var worker sync.Mutex
				address := startRawInstance(t, func(conn *net.TCPConn) {
					if serial { // a service that takes one connection at a time
						worker.Lock()
						defer worker.Unlock()
					}
					log.serveRaw(conn)
				})
				forwarding, seedCount := e.Forwarding, 24
				if e.secure {
					forwarding.TLS = &testCert
				}
				if serial {
					seedCount = 6
				}
				r := newTestProxy(t, forwarding, address)
				if e.remote {
					remoteSide := r
					r = newTestProxy(t, forwarding)
					r.pool.Route(lb.Routing{Remotes: []lb.Remote{newRemote(remoteSide)}})
				}
				started := time.Now()
				compareSeeds(t, seedCount, func(seed uint64, direct bool) string {
					if direct {
						return runRawConnection(t, address, false, seed, &log)
					}
					return runRawConnection(t, r.pool.Addr().String(), e.secure, seed, &log)
				})
				if elapsed := time.Since(started); elapsed > 25*time.Second {
					t.Errorf("took %v: a connection waited for an idle one to expire", elapsed)
				}
			})
		}
	}
}

// checkDifferential uses net/http at both ends, so that it runs for every pairing of protocols.
func checkDifferential(t testing.TB, e proxyVariant) {
	var log serviceLog
	r := e.start(t, func(w http.ResponseWriter, q *http.Request) {
		spec := parseExchangeSpec(q.URL.Path)
		_ = http.NewResponseController(w).EnableFullDuplex()
		respond := sync.OnceFunc(func() {
			for range spec.interimCount {
				w.WriteHeader(http.StatusProcessing)
			}
			if !spec.responseChunked {
				w.Header().Set("Content-Length", fmt.Sprint(spec.responseSize+1))
			}
			w.WriteHeader(http.StatusAccepted)
			_, _ = io.Copy(struct{ io.Writer }{w},
				paceReader(bytes.NewReader(randomBytes(spec.responseSize+1)), spec.slowService))
			w.(http.Flusher).Flush()
		})
		if spec.respondsEarly && spec.responseSize < 1000 { // the client reads the body only after its upload
			respond()
		}
		log.Store(spec.seed, digestBody(paceReader(q.Body, spec.slowService)))
		respond()
	})
	directClient, directURL := newClient(t, e.Protocol), r.url[:strings.Index(r.url, "//")+2]+r.routing.Targets[0].Address
	compareSeeds(t, 12, func(seed uint64, direct bool) string {
		spec, client, url := newExchangeSpec(seed), r.client, r.url
		if direct {
			client, url = directClient, directURL
		}
		var interimCount atomic.Int32
		ctx := httptrace.WithClientTrace(t.Context(),
			&httptrace.ClientTrace{Got1xxResponse: func(int, textproto.MIMEHeader) error {
				interimCount.Add(1)
				return nil
			}})
		request, _ := http.NewRequestWithContext(ctx, http.MethodPost, fmt.Sprint(url, "/", seed),
			paceReader(bytes.NewReader(randomBytes(spec.requestSize)), spec.slowClient))
		response, err := client.Do(request)
		if err != nil {
			return err.Error()
		}
		defer response.Body.Close()
		received := log.takeEntry(t, seed)
		return fmt.Sprintln(interimCount.Load(), response.StatusCode,
			digestBody(paceReader(response.Body, spec.slowClient)), received)
	})
}
