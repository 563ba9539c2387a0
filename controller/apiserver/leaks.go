package apiserver

import (
	"context"

	"panacea/controller/api"
)

func (h *handlers) handleLearning(s *api.Server) {
	api.Handle(s, api.GetLeaks, h.getLeaks)
	api.Handle(s, api.Forget, h.resetLearning)
}

func (h *handlers) getLeaks(_ context.Context, q api.PoolQuery) (api.Leaks, error) {
	pools, err := h.selectPools(q.Pool)
	leaks := api.Leaks{Pools: make([]api.PoolLeaks, len(pools))}
	for i, p := range pools {
		leaks.Pools[i] = api.PoolLeaks{Pool: p.Name(), Report: p.LeakReport(), Notices: p.Snapshot().RuntimeNotices()}
	}
	return leaks, err
}

func (h *handlers) resetLearning(_ context.Context, cmd api.Command) (api.Affected, error) {
	p, err := h.findPool(cmd.Target)
	if err != nil {
		return api.Affected{}, err
	}
	if err := p.ResetLearning(cmd.Reason); err != nil {
		return api.Affected{}, err
	}
	return api.Affected{Pools: []string{p.Name()}}, nil
}
