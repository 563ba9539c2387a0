package federation

import (
	"errors"
	"testing"

	"panacea/controller/api"
)

func TestSubmit_ReportsLostLeadershipAsUnknownOutcome(t *testing.T) {
	withCluster(t, 3, func(t *testing.T, w *cluster) {
		name := commonManager(w.runningSites())
		manager := w.sites[name]
		// The manager appends the entry to its log, and then loses its lease.
		w.partition(name)
		if err := manager.Evacuate(t.Context(), api.SiteName{Site: name}); !errors.Is(err, errOutcomeUnknown) {
			t.Errorf("error %v, expected errOutcomeUnknown", err)
		}
		if err := manager.Evacuate(t.Context(), api.SiteName{Site: name}); !errors.Is(err, errNoManager) {
			t.Errorf("error %v with no manager, expected errNoManager", err)
		}
	})
}
