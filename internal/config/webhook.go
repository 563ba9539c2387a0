package config

import (
	"net/url"
	"strings"

	"panacea/internal/fleet"
)

// Webhook is an HTTP endpoint that receives events.
type Webhook struct {
	// URL is the endpoint to POST to. An Alertmanager URL may omit /api/v2/alerts.
	URL string `yaml:"url,omitempty"`
	// URLFile holds the URL, for one that is a secret, as Slack's are.
	URLFile string `yaml:"url_file,omitempty"`
	// Format is json, slack or alertmanager. Default: json.
	Format string `yaml:"format,omitempty"`
	// Events are the kinds of event to send besides all warnings. Default: [rejuvenated].
	Events []fleet.EventKind `yaml:"events,omitempty"`
}

func (w *Webhook) normalize(at sourcePosition) {
	normalizeEnum(at.key("format"), &w.Format, "json", "slack", "alertmanager")
	if w.Events == nil {
		w.Events = []fleet.EventKind{fleet.EventRejuvenated}
	}
	for i := range w.Events {
		normalizeEnum(at.key("events").index(i), &w.Events[i], fleet.EventKinds...)
	}
	if (w.URL == "") == (w.URLFile == "") {
		at.key("url").reject("set either url or url_file")
		return
	}
	key := "url"
	at.resolvePath(&w.URLFile)
	if w.URLFile != "" {
		key = "url_file"
		text, err := readFile(w.URLFile)
		if err != nil {
			at.key(key).reject(err.Error())
			return
		}
		w.URL = strings.Trim(string(text), " \t\r\n\ufeff")
	}
	// The URL may be a secret, so the message leaves it out.
	parsed, err := url.Parse(w.URL)
	if err != nil || parsed.Host == "" || parsed.Scheme != "http" && parsed.Scheme != "https" {
		at.key(key).reject("is not a URL: write it like https://hooks.example.com/path")
	} else if w.Format == "alertmanager" && !strings.HasSuffix(parsed.Path, "/alerts") {
		w.URL = parsed.JoinPath("api/v2/alerts").String()
	}
}
