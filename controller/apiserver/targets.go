package apiserver

import (
	"fmt"
	"strings"

	"panacea/controller/api"
	"panacea/controller/pool"
)

// A selection is some of a pool's instances, or with no IDs the pool itself.
type selection struct {
	pool *pool.Pool
	ids  []string
}

// selectPools returns the pool of that name, or all of them for no name.
func (h *handlers) selectPools(name string) ([]*pool.Pool, error) {
	if name == "" {
		return h.Pools.All(), nil
	}
	p, err := h.findPool(name)
	if err != nil {
		return nil, err
	}
	return []*pool.Pool{p}, nil
}

// findPool finds a pool by name, which may be empty if there is just one.
func (h *handlers) findPool(name string) (*pool.Pool, error) {
	if p := h.Pools.Get(name); p != nil {
		return p, nil
	}
	switch all := h.Pools.All(); {
	case name != "":
		return nil, api.NotFound("pool", name)
	case len(all) == 1:
		return all[0], nil
	default:
		return nil, api.Invalid(fmt.Sprintf("there are %d pools: name one", len(all)))
	}
}

// resolveTarget interprets target as a pool, an instance ID, an agent, or a unique instance name.
func (h *handlers) resolveTarget(target string) ([]selection, error) {
	if p, err := h.findPool(target); err == nil || target == "" {
		return []selection{{pool: p}}, err
	}
	if byAgent := h.selectInstances(func(id string) bool { return id == target || strings.HasPrefix(id, target+"/") }); len(byAgent) > 0 {
		return byAgent, nil
	}
	byName := h.selectInstances(func(id string) bool { return matchesInstance(target, id) })
	if len(byName) == 0 {
		return nil, api.NotFound("pool, agent or instance", target)
	}
	return byName, requireOneInstance(target, byName)
}

func (h *handlers) selectInstances(matches func(id string) bool) (found []selection) {
	for _, p := range h.Pools.All() {
		if ids := filterIDs(p, func(i *pool.Instance) bool { return matches(i.ID) }); len(ids) > 0 {
			found = append(found, selection{p, ids})
		}
	}
	return found
}

// resolveInstances is resolveTarget with a pool expanded to its instances.
func (h *handlers) resolveInstances(target string) ([]selection, error) {
	found, err := h.resolveTarget(target)
	if err == nil && found[0].ids == nil {
		found[0].ids = filterIDs(found[0].pool, func(*pool.Instance) bool { return true })
		if len(found[0].ids) == 0 {
			return nil, api.Invalid(fmt.Sprintf("pool %s has no instances yet", found[0].pool.Name()))
		}
	}
	return found, err
}

func (h *handlers) findInstance(target string) (p *pool.Pool, id string, err error) {
	found, err := h.resolveInstances(target)
	if err == nil {
		err = requireOneInstance(target, found)
	}
	if err != nil {
		return nil, "", err
	}
	return found[0].pool, found[0].ids[0], nil
}

func requireOneInstance(target string, found []selection) error {
	var ids []string
	for _, s := range found {
		ids = append(ids, s.ids...)
	}
	if len(ids) == 1 {
		return nil
	}
	return api.Invalid(fmt.Sprintf("%q could mean %d instances: name one, such as %s", target, len(ids), strings.Join(ids[:min(3, len(ids))], " or ")))
}

func filterIDs(p *pool.Pool, matches func(*pool.Instance) bool) (ids []string) {
	instances := p.Snapshot().Instances
	for i := range instances {
		if matches(&instances[i]) {
			ids = append(ids, instances[i].ID)
		}
	}
	return ids
}
