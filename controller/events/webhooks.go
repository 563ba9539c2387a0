package events

import (
	"reflect"
	"slices"

	"panacea/controller/notify"
	"panacea/internal/config"
	"panacea/internal/task"
)

// A webhook is a running notify.Hook.
type webhook struct {
	*notify.Hook
	config config.Webhook
	stop   func()
}

// ConfigureWebhooks starts and stops webhooks to match configs. Unchanged ones keep their queues.
func (l *Log) ConfigureWebhooks(configs []config.Webhook) {
	old := slices.Clone(l.listWebhooks())
	next := make([]webhook, len(configs))
	for i, desired := range configs {
		if kept := slices.IndexFunc(old, func(w webhook) bool { return reflect.DeepEqual(w.config, desired) }); kept >= 0 {
			next[i] = old[kept]
			old = slices.Delete(old, kept, kept+1)
			continue
		}
		hook := notify.NewHook(l.site, desired, l.logger.With("webhook", i))
		hook.ListActive = l.listUrgent
		next[i] = webhook{hook, desired, task.Start(hook.Run)}
	}
	l.webhooks.Store(&next)
	for _, w := range old {
		w.stop()
	}
}

func (l *Log) listWebhooks() []webhook {
	if hooks := l.webhooks.Load(); hooks != nil {
		return *hooks
	}
	return nil
}

// WebhookFailures returns each webhook's failure count, in the config's order.
func (l *Log) WebhookFailures() (counts []uint64) {
	for _, hook := range l.listWebhooks() {
		counts = append(counts, hook.Failures.Load())
	}
	return counts
}
