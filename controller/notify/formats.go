package notify

import (
	"cmp"
	"encoding/json"
	"fmt"
	"strings"
	"time"
	"unicode"
)

// Message is the body of a webhook in the json format.
type Message struct {
	Site   string `json:"site"`
	Events []Item `json:"events"`
}

var encoders = map[string]func(Message) ([]byte, error){
	"json":         func(m Message) ([]byte, error) { return json.Marshal(m) },
	"slack":        encodeSlack,
	"alertmanager": encodeAlertmanager,
}

func formatSeverity(item Item) string {
	if item.Warning {
		return "warning"
	}
	return "info"
}

func formatSummary(item Item) string {
	text := item.Text()
	if subject := cmp.Or(item.Instance, item.Pool); subject != "" {
		text = fmt.Sprintf("%s %s: %s", subject, item.Kind, text)
	}
	if item.Instance != "" {
		text = item.Pool + ": " + text
	}
	if item.Count > 1 {
		text += fmt.Sprintf(" (the latest of %d since %s)", item.Count, item.Since.UTC().Format("Jan 2 15:04 MST"))
	}
	// Control characters are removed, so that an operator's reason or a service's output cannot forge
	// another event's line.
	return strings.Join(strings.FieldsFunc(text, unicode.IsControl), " ")
}

// slackEscaper keeps a message from becoming a link or a mention.
var slackEscaper = strings.NewReplacer("&", "&amp;", "<", "&lt;", ">", "&gt;")

func encodeSlack(m Message) ([]byte, error) {
	lines := []string{"Panacea at " + m.Site}
	for _, item := range m.Events {
		lines = append(lines, fmt.Sprintf("[%s] %s", formatSeverity(item), formatSummary(item)))
	}
	return json.Marshal(struct {
		Text   string `json:"text"`
		Markup bool   `json:"mrkdwn"`
	}{Text: slackEscaper.Replace(strings.Join(lines, "\n"))})
}

// alertGracePeriod keeps an alert firing from one message to the next while its events go on.
const alertGracePeriod = 5 * time.Minute

func encodeAlertmanager(m Message) ([]byte, error) {
	type alert struct {
		Labels      map[string]string `json:"labels"`
		Annotations map[string]string `json:"annotations"`
		StartsAt    time.Time         `json:"startsAt"`
		EndsAt      time.Time         `json:"endsAt"`
	}
	alerts := make([]alert, len(m.Events))
	for i, item := range m.Events {
		alerts[i] = alert{
			Labels: map[string]string{
				"alertname": "PanaceaEvent", "site": m.Site, "pool": item.Pool,
				"kind": string(item.Kind), "severity": formatSeverity(item),
			},
			Annotations: map[string]string{"summary": formatSummary(item)},
			StartsAt:    item.Since, EndsAt: computeEndTime(item),
		}
		// Alertmanager deduplicates alerts with equal labels, so each instance needs its own.
		if item.Urgent {
			alerts[i].Labels["id"] = item.Instance
		}
	}
	return json.Marshal(alerts)
}
