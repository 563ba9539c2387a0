package controller

import (
	"strings"
	"testing"

	"panacea/internal/config"
)

func TestDescribeReload_WarnsOfRemovedPools(t *testing.T) {
	old := []config.Pool{{Name: "a"}, {Name: "b"}}
	if _, err := describeReload(old, nil); err == nil {
		t.Error("a file with no pools was taken")
	}
	for kept := range 3 {
		event, err := describeReload(old, old[:kept])
		if err != nil || event.Warning != (kept < 2) || strings.Count(event.Message, "is gone") != 2-kept {
			t.Errorf("keeping %d: %+v, %v", kept, event, err)
		}
	}
}
