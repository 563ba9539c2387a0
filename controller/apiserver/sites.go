package apiserver

import (
	"context"
	"errors"

	"panacea/controller/api"
	"panacea/controller/federation"
	"panacea/internal/pki"
)

var errNoFederation = api.Conflict(errors.New("this site is in no federation: add `federation: {}` to its config to create one"))

func (h *handlers) handleSites(s *api.Server) {
	api.Handle(s, api.GetSites, func(ctx context.Context, _ api.None) (api.Sites, error) { return h.getSites(ctx), nil })
	api.Handle(s, api.InviteSite, func(_ context.Context, in api.Invitation) (api.JoinToken, error) {
		if h.Federation == nil {
			return api.JoinToken{}, errNoFederation
		}
		return h.issueJoinToken(pki.RoleController, in)
	})
	handleSiteCommand(h, s, api.EvacuateSite, (*federation.Federation).Evacuate)
	handleSiteCommand(h, s, api.RestoreSite, (*federation.Federation).Restore)
	handleSiteCommand(h, s, api.RemoveSite, (*federation.Federation).Remove)
	handleSiteCommand(h, s, api.PinShares, (*federation.Federation).Pin)
	handleSiteCommand(h, s, api.UnpinShares, (*federation.Federation).Unpin)
}

func (h *handlers) getSites(ctx context.Context) api.Sites {
	if h.Federation == nil {
		return api.Sites{Self: h.Site, Sites: []api.Site{}, Links: []api.SiteLink{}, Pools: []api.SharedPool{}}
	}
	return h.Federation.Status(ctx)
}

func handleSiteCommand[In any](
	h *handlers, s *api.Server, e api.Endpoint[In, api.None],
	execute func(*federation.Federation, context.Context, In) error,
) {
	api.Handle(s, e, func(ctx context.Context, in In) (api.None, error) {
		if h.Federation == nil {
			return api.None{}, errNoFederation
		}
		return api.None{}, execute(h.Federation, ctx, in)
	})
}
