package recording

import (
	"bytes"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"panacea/internal/fleet"
	"panacea/internal/testutil"
)

func mustRead(t *testing.T, text string) *Recording {
	t.Helper()
	rec, err := Read(strings.NewReader(text))
	testutil.Must(t, err)
	return rec
}

func TestRead_NormalizesCSVDialects(t *testing.T) {
	sample := func(second int64, memory, latency float64) fleet.Sample {
		s := fleet.Sample{Time: time.Unix(second, 0).UTC()}
		s.Use[fleet.Memory].Used, s.Use[fleet.Latency].Used = fleet.Known(memory), fleet.Known(latency)
		return s
	}
	expected := []fleet.Run{{Label: "1", Ending: fleet.Crashed,
		Samples: []fleet.Sample{sample(1700000000, 1048576, 1.5), sample(1700000060, 2097152, 1250)}}}
	const header = "time,memory_bytes,latency_ms,event\n"
	for name, text := range map[string]string{
		"clean":          header + "1700000000,1048576,1.5,\n1700000060,2097152,1250,crash\n",
		"unsorted":       header + "1700000060,2097152,1250,crash\n1700000000,1048576,1.5\n",
		"repeated row":   header + "1700000000,1048576,1.5,\n1700000060,2097152,1250,crash\n1700000000,1048576,1.5,\n",
		"milliseconds":   header + "1700000000000,1048576,1.5,\n1700000060000,2097152,1250,crash\n",
		"zones":          header + "2023-11-14T22:13:20Z,1048576,1.5,\n2023-11-14T23:14:20+01:00,2097152,1250,crash\n",
		"month first":    header + "11/14/2023 10:13:20 PM,1048576,1.5,\n11/14/2023 10:14:20 pm,2097152,1250,crash\n",
		"thousands":      header + "1700000000,\"1,048,576\",1.5,\n1700000060,2 097 152,\"1,250\",crash\n",
		"old Mac":        "time,memory_bytes,latency_ms,event\r1700000000,1048576,1.5,\r1700000060,2097152,1250,crash\r",
		"German":         "\ufeffMessung\r\n\r\nTime;Memory (bytes);Latency ms;Event\r\n14.11.2023 22:13:20;1.048.576;1,5;\r\n;;;\r\n14.11.2023 22:14:20;2.097.152;1.250;CRASH\r\n",
		"Grafana":        "sep=,\n\"Time\",\"process_resident_memory_bytes\",latency_ms,event\n2023-11-14 22:13:20,1 MiB,1.5 ms,\n2023-11-14 22:14:20,2 MiB,1.25 s,crash\n",
		"labels":         "Time,\"process_resident_memory_bytes{job=\"\"a\"\",zone=\"\"b\"\"}\",latency_ms{},event\n1700000000,1048576,1.5,\n1700000060,2097152,1250,crash\n",
		"date column":    "Date,Time,memory_bytes,latency_ms,event\n2023-11-14,22:13:20,1048576,1.5,\n2023-11-14,22:14:20,2097152,1250,crash\n",
		"notes":          "Time (s),memory_bytes,latency_ms,fds,event\n\ns,bytes,ms,,\n1700000000,1048576,1.5,#DIV/0!,\n1700000060,2097152,1250,,crash\n(2 rows)\n",
		"row of units":   header + "s,bytes,ms,\n1700000000,1048576,1.5,\n1700000060,2097152,1250,crash\n",
		"tabs and blank": "fds\ttime\tmemory_bytes\tmemory_limit_bytes\tlatency_ms\tevent\nNaN\t1700000000\t1048576\t-1\t1.5\tNA\n# note\n\t1700000060\t2097152\tmax\t1250\tcrash",
	} {
		t.Run(name, func(t *testing.T) {
			if diff := cmp.Diff(expected, mustRead(t, text).Runs); diff != "" {
				t.Error(diff)
			}
		})
	}
}

func TestRead_TimeLayoutsGiveSameIntervals(t *testing.T) {
	start := time.Date(2024, time.March, 4, 13, 59, 30, 0, time.UTC) // either of 3 and 4 could be the month
	for _, layout := range []string{
		time.ANSIC, time.UnixDate, time.RFC1123, time.RFC1123Z, time.TimeOnly, "1/2/2006, 3:04:05 PM",
		"02/01/2006 15:04:05", "02.01.06 15:04:05",
		"02-Jan-06 15:04:05", "Jan 2, 2006 @ 15:04:05.000", "Monday, January 2, 2006 3:04:05PM",
		"2006-1-2 15:04:05,000", "20060102150405",
		"20060102T150405Z", "02/Jan/2006:15:04:05 -0700",
	} {
		rec, err := Read(strings.NewReader(fmt.Sprintf("Date,fds\n%q,1\n%q,2\n", start.Format(layout),
			start.Add(time.Minute).Format(layout))))
		if err != nil {
			t.Errorf("%s: %v", layout, err)
		} else if samples := rec.Runs[0].Samples; samples[1].Time.Sub(samples[0].Time) != time.Minute {
			t.Errorf("%s: read as %s and %s", layout, samples[0].Time, samples[1].Time)
		}
	}
}

func TestRead_ErrorsNameCause(t *testing.T) {
	for text, expected := range map[string]string{
		"":                            "empty",
		"when,fds\n1,2\n":             "no CSV header",
		"time,fds\n":                  "no rows",
		"time,fds\n1,\n":              "every measurement",
		"time,fds,FDs\n1,2,3\n":       `two "fds" columns`,
		"Title\ntime,fds\n1,2\n2,x\n": `line 4: fds "x" is not a number`,
		"time,process_open_fds{a},process_open_fds{b}\n1,2,3\n": `two "fds" columns`,
		"time,cpu_percent\n1,%\n":                               "not a number",
		"time,fds\n1,-2\n":                                      "negative",
		"time,fds\n1,1e99\n":                                    "out of range",
		"time,fds\n1,2\n,3\n":                                   "line 3: time \"\" is missing",
		"time,fds\n1,2,5\n":                                     "3 cells",
		"time,fds,threads\n1,2\n":                               "2 cells",
		"time,fds\n1,\"2\n":                                     "line 2",
		"time;fds\n1;1.234\n":                                   "thousands separator",
		"time;latency_ms\n1;1,5\n2;1.5\n":                       "decimal mark",
		"time,fds\n23:59:00,1\n00:01:00,2\n":                    "may pass midnight",
		"time,fds\n2024-03-31 01:00 CET,1\n":                    "not understood",
		"time,fds\n1,2\n2;3\n":                                  "1 cells",
		"time,fds\n01/02/2024 10:00,1\n01/03/2024 10:00,1\n":    "day or the month",
		"time,fds\n45000.5,1\n45000.5007,2\n":                   "count of days",
		"time,fds\n1,1\n9000000000,2\n":                         "100 years",
		"time,fds,event\n1,2,oom\n":                             "not crash, slo",
		"time,fds,event\n1,2,crash\n2,3,\n":                     "continues after its crash",
		"time,fds\n1,2\n2,3\n1,4\n":                             "lines 2 and 4",
		"run,time,fds\na,1,2\n,2,3\n":                           "run is empty",
		"time,fds" + strings.Repeat(",x", 300):                  "the maximum is 256",
	} {
		if _, err := Read(strings.NewReader(text)); err == nil || !strings.Contains(err.Error(), expected) {
			t.Errorf("%q: got %v, expected %q", text, err, expected)
		}
	}
}

func TestRows_PreserveFileOrderAndTimeText(t *testing.T) {
	rec, err := ReadPacked(strings.NewReader("run,time,fds,queue,host\nb,2.0,5,7,1\na,1,5,,web\nb,1.50,4,6,web\na,1,6,,web\n"))
	testutil.Must(t, err)
	if diff := cmp.Diff([]Row{{0, 1, "2.0"}, {1, 0, "1"}, {0, 0, "1.50"}, {1, 1, "1"}}, slices.Collect(rec.Rows())); diff != "" {
		t.Error(diff)
	}
	if diff := cmp.Diff(map[string]float64{"queue": 7}, rec.Runs[0].Sample(1).Features); diff != "" ||
		!cmp.Equal(rec.Ignored, []string{"host"}) {
		t.Error(diff, rec.Ignored)
	}
}

func TestWrite_EscapesFormulasAndRoundTrips(t *testing.T) {
	sample := fleet.Sample{Time: time.UnixMilli(1700000000123).UTC(), CPUPercent: fleet.Known(0),
		Features: map[string]float64{"@x": -2.5}}
	runs := []fleet.Run{{Label: "=1+1", Samples: []fleet.Sample{sample}, Ending: fleet.TooSlow},
		{Label: "'-a,\"b\"", Samples: []fleet.Sample{sample}}}
	var file bytes.Buffer
	testutil.Must(t, Write(&file, runs))
	if text := file.String(); !strings.Contains(text, "\n'=1+1,") || !strings.Contains(text, ",'@x,") {
		t.Errorf("a spreadsheet would run a formula in\n%s", text)
	}
	if diff := cmp.Diff(runs, mustRead(t, file.String()).Runs); diff != "" {
		t.Error(diff)
	}
}

func TestReadTrace_SortedFromZero(t *testing.T) {
	trace, err := ReadTrace(strings.NewReader("time,requests_per_second\n160,3\n100,1\n130,NaN\n190,4\n190,5\n"))
	if diff := cmp.Diff([]Load{{0, 1}, {time.Minute, 3}, {90 * time.Second, 5}}, trace); diff != "" {
		t.Error(err, diff)
	}
}

func FuzzRead(f *testing.F) {
	f.Add("run,time,memory_bytes,queue,event\na,1,2 MiB,3,\na,2.5,4,x,crash\n")
	f.Add("Title\nTime;fds\n13/01/2024 10:00;1,5\n")
	f.Fuzz(func(t *testing.T, text string) {
		rec, err := ReadPacked(strings.NewReader(text))
		if err != nil {
			return
		}
		for row := range rec.Rows() {
			if run := rec.Runs[row.Run]; row.Sample > 0 && run.Sample(row.Sample).Time.Before(run.Sample(row.Sample-1).Time) {
				t.Fatal("samples are out of order")
			}
		}
	})
}

func BenchmarkRead(b *testing.B) {
	file := bytes.NewBufferString("run,time,memory_bytes,memory_limit_bytes,threads,fds,cpu_percent,requests_per_second,latency_ms,event\n")
	for i := range 100_000 {
		fmt.Fprintf(file, "%d,%d.0,%d,268435456,6,9,3,%d,0.81,\n", i/500, i%500, 11411456+i, i%40)
	}
	b.SetBytes(int64(file.Len()))
	for b.Loop() {
		if _, err := Read(bytes.NewReader(file.Bytes())); err != nil {
			b.Fatal(err)
		}
	}
}
