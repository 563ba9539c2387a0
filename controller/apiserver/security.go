package apiserver

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"time"

	"panacea/controller/api"
	"panacea/internal/fleet"
	"panacea/internal/pki"
)

const maxGracePeriod = 30 * 24 * time.Hour

func (h *handlers) handleSecurity(s *api.Server) {
	api.Handle(s, api.InviteAgent, func(_ context.Context, in api.Invitation) (api.JoinToken, error) {
		return h.issueJoinToken(pki.RoleAgent, in)
	})
	api.Handle(s, api.GetAgents, h.listAgents)
	api.Handle(s, api.RevokeAgent, h.revokeAgent)
	api.Handle(s, api.GetCAs, func(context.Context, api.None) (api.CAs, error) { return h.listCAs(), nil })
	api.Handle(s, api.RotateCA, func(context.Context, api.None) (api.CAs, error) {
		return h.changeCA(h.Authority.Rotate, "a new CA signs from now on")
	})
	api.Handle(s, api.RetireCA, func(context.Context, api.None) (api.CAs, error) {
		return h.changeCA(h.retireCA, "the old CA is no longer trusted")
	})
	api.Handle(s, api.RotateToken, h.rotateToken)
}

func (h *handlers) recordAuditEvent(format string, args ...any) {
	h.Events.Record(fleet.Event{Kind: fleet.EventOperator, Message: fmt.Sprintf(format, args...) + ", as an operator asked"})
}

func (h *handlers) issueJoinToken(role pki.Role, in api.Invitation) (api.JoinToken, error) {
	if in.Seconds < 0 || in.Seconds > pki.MaxTokenTTL.Seconds() {
		return api.JoinToken{}, api.Invalid(fmt.Sprintf("a token cannot last %g seconds: the most is 7 days", in.Seconds))
	}
	token, err := h.Authority.IssueToken(pki.Invitation{Role: role, Name: in.Name, TTL: time.Duration(in.Seconds * float64(time.Second))})
	if err != nil {
		return api.JoinToken{}, api.Invalid(err.Error())
	}
	h.recordAuditEvent("a join token was made for the %s %s", role, cmp.Or(in.Name, "of any name"))
	return api.JoinToken{Token: token}, nil
}

func (h *handlers) listAgents(context.Context, api.None) (api.Agents, error) {
	all := api.Agents{Agents: []api.Agent{}}
	for _, m := range h.Authority.Agents() {
		all.Agents = append(all.Agents, api.Agent{
			Name: m.Name, Connected: h.Agents.Connected(m.Name), Joined: m.Joined, Expires: m.Expires, CA: m.Generation,
		})
	}
	return all, nil
}

func (h *handlers) revokeAgent(_ context.Context, in api.AgentName) (api.None, error) {
	err := h.Agents.Revoke(in.Agent)
	if errors.Is(err, pki.ErrUnknownAgent) {
		err = &api.Error{Status: http.StatusNotFound, Message: fmt.Sprintf("there is no agent %.80q: `panaceactl agents` lists them", in.Agent)}
	} else if err == nil {
		h.recordAuditEvent("agent %s was revoked, and its instances leave their pools", in.Agent)
	}
	return api.None{}, err
}

func (h *handlers) listCAs() (all api.CAs) {
	signed := map[int]int{}
	for _, m := range h.Authority.Agents() {
		signed[m.Generation]++
	}
	for _, ca := range h.Authority.CAs() {
		all.CAs = append(all.CAs, api.CA{
			Generation: ca.Generation, Key: string(ca.Key), Created: ca.Created, Expires: ca.Expires, Agents: signed[ca.Generation],
		})
	}
	return all
}

func (h *handlers) changeCA(change func() error, done string) (api.CAs, error) {
	err := change()
	if errors.As(err, new(pki.RejectionError)) {
		err = api.Conflict(err)
	} else if err == nil {
		h.recordAuditEvent("%s", done)
	}
	return h.listCAs(), err
}

// retireCA waits for no absent agent, since each renews its certificate when it returns.
func (h *handlers) retireCA() error {
	cas := h.Authority.CAs()
	for _, m := range h.Authority.Agents() {
		if m.Generation < cas[len(cas)-1].Generation && h.Agents.Connected(m.Name) {
			return pki.RejectionError(fmt.Sprintf("agent %s has not renewed its certificate yet: try again in a moment, or revoke it", m.Name))
		}
	}
	return h.Authority.Retire()
}

func (h *handlers) rotateToken(_ context.Context, in api.Rotation) (api.Credential, error) {
	if in.GraceSeconds < 0 || in.GraceSeconds > maxGracePeriod.Seconds() {
		return api.Credential{}, api.Invalid("the grace must be from 0 to 30 days")
	}
	grace := time.Duration(in.GraceSeconds * float64(time.Second))
	token, err := h.Keyring.Rotate(in.Role, time.Now().Add(grace))
	if err == nil {
		h.recordAuditEvent("the %s token was replaced, with a grace of %s for earlier ones", in.Role, fleet.FormatDuration(grace))
	}
	return api.Credential{Token: token}, err
}
