package federation

import (
	"context"

	"panacea/controller/api"
)

// Evacuate moves a site's requests to other sites, and stops forwarding requests to it.
func (f *Federation) Evacuate(ctx context.Context, s api.SiteName) error {
	return f.submitCommand(ctx, command{Verb: verbEvacuate, Site: s.Site})
}

// Restore ends an evacuation.
func (f *Federation) Restore(ctx context.Context, s api.SiteName) error {
	return f.submitCommand(ctx, command{Verb: verbRestore, Site: s.Site})
}

// Remove takes a site out of the federation.
func (f *Federation) Remove(ctx context.Context, s api.SiteName) error {
	return f.submitCommand(ctx, command{Verb: verbRemove, Site: s.Site})
}

// Pin fixes a site's shares of a pool.
func (f *Federation) Pin(ctx context.Context, p api.Pin) error {
	return f.submitCommand(ctx, command{Verb: verbPin, Site: p.Site, Pool: p.Pool, Shares: copyWithoutKey(p.Shares, p.Site)})
}

// Unpin returns control of a site's shares to the manager.
func (f *Federation) Unpin(ctx context.Context, p api.Pin) error {
	return f.submitCommand(ctx, command{Verb: verbUnpin, Site: p.Site, Pool: p.Pool})
}

func (f *Federation) submitCommand(ctx context.Context, c command) error {
	_, err := f.submit(ctx, c)
	return err
}
