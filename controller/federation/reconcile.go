package federation

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"reflect"
	"slices"

	"panacea/controller/api"
)

// watchState reconciles and saves each new replicated state.
func (f *Federation) watchState() {
	for running := true; running; {
		select {
		case <-f.replica.changed:
		case <-f.ctx.Done():
			running = false
		}
		s := f.replica.currentState()
		f.reconcileState(s)
		err := s.write(stateFile(f.dir))
		if err != nil {
			err = fmt.Errorf("cannot save the federation's state in %s: %w", f.dir, rootCause(err))
		}
		f.setProblem("save", err)
	}
}

// rootCause returns the innermost error. It omits the name of a temporary file, which would defeat the
// deduplication in setProblem.
func rootCause(err error) error {
	for errors.Unwrap(err) != nil {
		err = errors.Unwrap(err)
	}
	return err
}

// reconcileState makes the trusted CAs and the overlay's seeds match s.Sites, and publishes the changes as
// events.
func (f *Federation) reconcileState(s state) {
	f.reconcileMu.Lock()
	defer f.reconcileMu.Unlock()
	old := f.reconciledState
	if s.Index < old.Index {
		return
	}
	f.reconciledState = s
	if len(old.Sites) > 0 {
		f.publishStateChanges(old, s)
	}
	if reflect.DeepEqual(old.Sites, s.Sites) && len(s.Sites) > 0 {
		return
	}
	var seeds []string
	if f.config.Join != "" && len(s.Sites) > 1 {
		seeds = append(seeds, f.config.Join)
	}
	for name, site := range s.Sites {
		if name == f.site {
			continue
		}
		f.setProblem("trust "+name, f.identity.TrustSite(name, site.Roots))
		if site.Address != "" && site.Address != f.config.Join {
			seeds = append(seeds, site.Address)
		}
	}
	for name := range old.Sites {
		if _, member := s.Sites[name]; !member {
			f.setProblem("trust "+name, nil)
			f.identity.DistrustSite(name)
			f.overlay.ExcludeRevoked()
		}
	}
	f.overlay.SetSeeds(seeds)
}

func (f *Federation) publishStateChanges(old, s state) {
	for _, name := range slices.Sorted(maps.Keys(copyWithKey(s.Sites, f.site, member{}))) {
		if _, known := old.Sites[name]; !known && name != f.site {
			f.publishSiteEvent(false, "site %s joined the federation", name)
		}
		if s.Evacuated[name] && !old.Evacuated[name] {
			f.publishSiteEvent(false, "site %s is being evacuated (operator request)", name)
		} else if old.Evacuated[name] && !s.Evacuated[name] {
			f.publishSiteEvent(false, "the evacuation of site %s ended (operator request)", name)
		}
	}
	for name := range old.Sites {
		if _, member := s.Sites[name]; !member {
			f.publishSiteEvent(false, "site %s was removed from the federation (operator request)", name)
		}
	}
}

// syncMembership updates this site's member entry if it changed. With no reachable manager it fetches the
// state from another site, since the manager may have joined while this site was down.
func (f *Federation) syncMembership() {
	f.setProblem("log", f.replica.applyError())
	ctx, cancel := context.WithTimeout(f.ctx, callTimeout)
	defer cancel()
	s := f.replica.currentState()
	if f.reachableManager() != "" {
		if known, member := s.Sites[f.site]; member && !reflect.DeepEqual(known, f.buildLocalMember()) {
			c := command{Verb: verbUpdate, Site: f.site, Member: f.buildLocalMember()}
			_, _ = f.submit(ctx, c) // retried at the next call
		}
		return
	}
	others := slices.DeleteFunc(slices.Collect(maps.Keys(s.Sites)), func(site string) bool {
		return site == f.site || !f.isReachable(site)
	})
	if len(others) == 0 {
		return
	}
	if newer, err := callProcedure(ctx, f.client, others[rand.N(len(others))], stateRPC, api.None{}); err == nil {
		f.replica.replaceIfNewer(newer)
	}
}
