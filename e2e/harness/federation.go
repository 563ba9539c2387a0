package harness

import (
	"fmt"
	"slices"

	"panacea/controller/api"
)

// StartFederatedSite starts the first site of a federation, which others reach at the returned address.
func (h *Harness) StartFederatedSite(name, settings string) (first *Site, address string) {
	h.T.Helper()
	address = h.AllocateAddress()
	return h.StartController(name, fmt.Sprintf("federation: {listen: %q}\n%s", address, settings)), address
}

// InviteSite starts a site that joins the federation through s, which listens for sites at address.
func (s *Site) InviteSite(address, name, settings string) *Site {
	s.h.T.Helper()
	token := Call(s, api.InviteSite, api.Invitation{Name: name}).Token
	return s.h.StartController(name, fmt.Sprintf("federation: {listen: %q, join: %q, token: %s}\n%s",
		s.h.AllocateAddress(), address, token, settings))
}

// Sites returns this site's view of the federation.
func (s *Site) Sites() api.Sites {
	s.h.T.Helper()
	return Call(s, api.GetSites, api.None{})
}

// Shares returns the fraction of pool's requests that the site currently forwards to each other site.
func (s *Site) Shares(pool string) map[string]float64 {
	s.h.T.Helper()
	for _, p := range s.Sites().Pools {
		if p.Site == s.Name && p.Pool == pool {
			return p.Shares
		}
	}
	return nil
}

// WaitForFederation waits until the sites reach each other, follow one manager among them, and
// have the number of voters given. It returns the manager.
func (h *Harness) WaitForFederation(voters int, sites ...*Site) (manager *Site) {
	h.T.Helper()
	h.WaitUntil(DefaultTimeout, "all sites to be connected", func() bool {
		first := sites[0].Sites().Manager
		i := slices.IndexFunc(sites, func(s *Site) bool { return s.Name == first })
		if i < 0 {
			return false
		}
		manager = sites[i]
		return !slices.ContainsFunc(sites, func(s *Site) bool {
			view, reached, voting := s.Sites(), 0, 0
			for _, other := range view.Sites {
				if other.Reachable && slices.ContainsFunc(sites, func(s *Site) bool { return s.Name == other.Name }) {
					reached++
				}
				if other.Voter {
					voting++
				}
			}
			return view.Manager != first || reached < len(sites) || voting != voters
		})
	})
	return manager
}
