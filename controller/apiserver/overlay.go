package apiserver

import (
	"context"
	"errors"
	"fmt"

	"panacea/controller/api"
	"panacea/internal/fleet"
)

var errNoOverlay = api.Conflict(errors.New("this site runs no overlay: see `overlay` in the controller's config"))

func (h *handlers) handleOverlay(s *api.Server) {
	api.Handle(s, api.GetOverlay, func(context.Context, api.None) (api.Overlay, error) {
		if h.Overlay == nil {
			return api.Overlay{}, errNoOverlay
		}
		return h.describeOverlay(), nil
	})
	api.Handle(s, api.RotateGossipKey, func(context.Context, api.None) (api.Overlay, error) {
		if h.Overlay == nil {
			return api.Overlay{}, errNoOverlay
		}
		message := fmt.Sprintf("the gossip key of generation %d was put in place", h.Overlay.RotateKey())
		if h.Federation != nil {
			h.Federation.RotateGossipKey()
			message += ", and a new one between the sites"
		}
		h.Events.Record(fleet.Event{Kind: fleet.EventOperator, Message: message})
		return h.describeOverlay(), nil
	})
}

func (h *handlers) describeOverlay() api.Overlay {
	o := api.Overlay{KeyGeneration: h.Overlay.KeyGeneration(), Links: []api.OverlayLink{}}
	callers := h.Overlay.Callers()
	for _, m := range h.Overlay.Members() {
		route, _ := h.Overlay.Route(m.Name)
		o.Members = append(o.Members, api.OverlayMember{
			Name: m.Name, Address: m.Address, Path: route.Path, Avoided: m.Avoid, KeyGeneration: m.KeyGeneration,
			Relayed: callers[m.Name],
		})
	}
	for _, l := range h.Overlay.Links() {
		o.Links = append(o.Links, api.OverlayLink{From: l.From, To: l.To, DelayMs: toMilliseconds(l.Delay)})
	}
	return o
}
