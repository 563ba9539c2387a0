package store

import (
	"encoding/json"
	"maps"
	"reflect"
	"testing"

	bolt "go.etcd.io/bbolt"

	"panacea/controller/state"
	"panacea/internal/fleet"
	"panacea/internal/testutil"
)

func TestApply_DecodedCommandsGiveTheSameState(t *testing.T) {
	commands := []state.Command{
		state.SavePool{Pool: "web", Changes: sampleChanges()},
		state.AppendEvents{Events: []fleet.Event{{Kind: fleet.EventOperator, Message: "reloaded"}}},
		state.PutDocument{Bucket: "counts", Key: "web", Document: json.RawMessage("3")},
	}
	var decoded []state.Command
	for _, command := range commands {
		data, err := json.Marshal(command)
		testutil.Must(t, err)
		value := reflect.New(reflect.TypeOf(command))
		testutil.Must(t, json.Unmarshal(data, value.Interface()))
		decoded = append(decoded, value.Elem().Interface().(state.Command))
	}
	expected, actual := applyAndDump(t, commands), applyAndDump(t, decoded)
	if !maps.Equal(actual, expected) || actual["shelf/counts/web"] != "3" {
		t.Errorf("state %q, expected %q", actual, expected)
	}
}

// applyAndDump applies commands to a new store, and returns its records by bucket and key.
func applyAndDump(t *testing.T, commands []state.Command) map[string]string {
	s, err := Open(t.TempDir())
	testutil.Must(t, err)
	defer s.Close()
	for _, command := range commands {
		testutil.Must(t, s.Apply(command))
	}
	records := map[string]string{}
	testutil.Must(t, s.state.View(func(tx *bolt.Tx) error {
		return tx.ForEach(func(name []byte, bucket *bolt.Bucket) error {
			return bucket.ForEach(func(key, value []byte) error {
				records[string(name)+"/"+string(key)] = string(value)
				return nil
			})
		})
	}))
	return records
}
