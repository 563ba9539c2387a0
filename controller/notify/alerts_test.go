package notify

import (
	"testing"
	"time"

	"panacea/internal/fleet"
)

func TestAlertTracker_FiresWhileConditionIsActive(t *testing.T) {
	now := time.Unix(0, 0)
	approval := fleet.Event{Time: now, Kind: fleet.EventDue, Pool: "web", Instance: "vm1/web", Warning: true, Urgent: true}
	for name, sent := range map[string][]Item{"sent": {{Event: approval, Since: now, QuietUntil: now}}, "after a restart": nil} {
		tracker := alertTracker{firing: map[topic]Item{}}
		tracker.add(sent)
		if items := tracker.update(now, []fleet.Event{approval}); len(items) != len(sent) {
			t.Errorf("%s: %d alerts at the first update, expected %d", name, len(items), len(sent))
		}
		for minute := 1; minute < 120; minute++ {
			var active []fleet.Event
			if minute <= 100 {
				active = append(active, approval)
			}
			items := tracker.update(now.Add(time.Duration(minute)*time.Minute), active)
			if expected := minute < 105; (len(items) == 1) != expected {
				t.Fatalf("%s: %d alerts at minute %d", name, len(items), minute)
			}
		}
	}
}

func TestHook_ResendsWarningForMinFiringDuration(t *testing.T) {
	r := runHook(t, "alertmanager", func(h *Hook, _ *fakeReceiver) {
		h.Enqueue(newCrashEvent("killed"))
		time.Sleep(time.Hour)
	})
	if expected := int(minFiringDuration / resendInterval); len(r.bodies) != expected {
		t.Errorf("%d posts, expected %d", len(r.bodies), expected)
	}
}
