package agentserver

import (
	"crypto/rand"
	"crypto/subtle"
	"errors"
	"log/slog"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"

	"panacea/internal/agentclient"
)

// A broker is the embedded NATS server and the controller's own client of it.
type broker struct {
	server        *server.Server
	client        *nats.Conn
	secret        string
	isValidTicket func(agent, ticket string) bool
	delivered     chan struct{}
}

func startBroker(isValidTicket func(agent, ticket string) bool, receive nats.MsgHandler, log *slog.Logger) (*broker, error) {
	b := &broker{secret: rand.Text(), isValidTicket: isValidTicket, delivered: make(chan struct{})}
	var err error
	b.server, err = server.NewServer(&server.Options{
		DontListen: true, NoSigs: true, NoLog: true, NoSystemAccount: true,
		CustomClientAuthentication: b,
		AuthTimeout:                agentclient.HandshakeTimeout.Seconds(),
		MaxPayload:                 agentclient.MaxMessage,
		MaxSubs:                    8,
	})
	if err != nil {
		return nil, err
	}
	b.server.Start()
	if !b.server.ReadyForConnections(agentclient.HandshakeTimeout) {
		b.server.Shutdown()
		return nil, errors.New("the server did not become ready")
	}
	b.client, err = nats.Connect("", nats.InProcessServer(b.server), nats.Token(b.secret),
		nats.Timeout(agentclient.HandshakeTimeout), nats.MaxReconnects(-1), nats.IgnoreAuthErrorAbort(),
		nats.ReconnectWait(100*time.Millisecond), nats.ReconnectBufSize(-1),
		nats.ErrorHandler(func(_ *nats.Conn, _ *nats.Subscription, err error) {
			log.Warn("NATS error", "error", err)
		}))
	if err == nil {
		err = b.subscribe(receive)
	}
	if err != nil {
		b.client.Close()
		b.server.Shutdown()
		return nil, err
	}
	return b, nil
}

func (b *broker) subscribe(receive nats.MsgHandler) error {
	subscription, err := b.client.Subscribe("up.*.*", receive)
	if err != nil {
		return err
	}
	subscription.SetClosedHandler(func(string) { close(b.delivered) })
	return b.client.Flush()
}

// Check authenticates a NATS client. The controller's client has all permissions, and an agent only those
// for its own subjects.
func (b *broker) Check(client server.ClientAuthentication) bool {
	credentials := client.GetOpts()
	if equalSecrets(credentials.Token, b.secret) {
		return true
	}
	agent := credentials.Username
	if !b.isValidTicket(agent, credentials.Password) {
		return false
	}
	client.RegisterUser(&server.User{Username: agent, Permissions: &server.Permissions{
		Publish: &server.SubjectPermission{
			Allow: []string{agentclient.ReportSubject + agent, agentclient.TrustRequestSubject + agent},
		},
		Subscribe: &server.SubjectPermission{Allow: []string{"down.*." + agent}},
	}})
	return true
}

func equalSecrets(a, b string) bool { return subtle.ConstantTimeCompare([]byte(a), []byte(b)) == 1 }

func (b *broker) close() {
	b.client.Close()
	<-b.delivered
	b.server.Shutdown()
	b.server.WaitForShutdown()
}
