package store

import (
	"encoding/json"
	"fmt"

	bolt "go.etcd.io/bbolt"

	"panacea/controller/state"
	"panacea/rejuvenation"
)

const poolStates Bucket[rejuvenation.PoolState] = "pool"

func instancesBucket(pool string) []byte { return []byte("instances/" + pool) }

func savePool(tx *bolt.Tx, pool string, changes rejuvenation.Changes) error {
	for _, id := range changes.RemovedIDs {
		if err := deleteRecord(tx, instancesBucket(pool), []byte(id)); err != nil {
			return err
		}
	}
	for _, inst := range changes.Instances {
		if err := putJSON(tx, instancesBucket(pool), []byte(inst.ID), inst); err != nil {
			return err
		}
	}
	if err := putJSON(tx, documentBucket(string(poolStates)), []byte(pool), changes.State); err != nil {
		return err
	}
	return appendEvents(tx, changes.Events)
}

// LoadPool returns what has been stored of a pool, which may be nothing.
func (s *Store) LoadPool(pool string) (rejuvenation.PoolState, []rejuvenation.Instance, error) {
	poolState, err := poolStates.Get(s, pool)
	if err != nil {
		return poolState, nil, err
	}
	var instances []rejuvenation.Instance
	err = s.state.View(func(tx *bolt.Tx) error {
		return forEachRecord(tx, instancesBucket(pool), func(id, data []byte) error {
			var inst rejuvenation.Instance
			if err := json.Unmarshal(data, &inst); err != nil {
				return fmt.Errorf("read stored instance %s: %w", id, err)
			}
			instances = append(instances, inst)
			return nil
		})
	})
	return poolState, instances, err
}

// SavePool applies a state.SavePool command.
func (s *Store) SavePool(pool string, changes rejuvenation.Changes) error {
	return s.Apply(state.SavePool{Pool: pool, Changes: changes})
}
