package pki

import (
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
)

func TestReadRestoreState_Format1(t *testing.T) {
	restoredAt := time.Date(2027, 1, 1, 0, 0, 0, 0, time.UTC)
	expected := restoreState{Time: restoredAt, RevocationsCollected: true,
		RevokedKeys: map[KeyID]time.Time{"revoked": restoredAt.AddDate(0, 1, 0)}}
	state, err := readRestoreState("testdata/restore-v1")
	if diff := cmp.Diff(expected, state); err != nil || diff != "" {
		t.Errorf("error %v, diff: %s", err, diff)
	}
}
