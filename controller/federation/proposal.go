package federation

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"

	"github.com/hashicorp/raft"

	"panacea/controller/api"
)

// handleProposal validates a command proposed by the site named from, and commits it.
func (m *manager) handleProposal(ctx context.Context, from string, c command) (state, error) {
	if m.membershipLock.Acquire(ctx, 1) != nil {
		return state{}, errNoManager
	}
	defer m.membershipLock.Release(1)
	leader := m.activeLeader()
	if leader == nil {
		return state{}, errNoManager
	}
	reports, _ := m.freshReports(ctx, from, api.None{})
	err := m.f.replica.currentState().validateCommand(c, from, reports)
	if err == nil && c.Verb == verbRemove {
		err = m.currentVoterStatus(leader).checkRemoval(c.Site)
	}
	if err != nil && (c.Verb == verbPin || c.Verb == verbRemove) && m.hasPendingReports(reports) {
		return state{}, errNoManager
	} else if err != nil {
		return state{}, err
	}
	// Remove the raft server before its CA is distrusted. A site that rejoins has lost its log, and must catch
	// up before it votes.
	_, server := leader.servers()[c.Site]
	if server && c.Site != m.f.site && (c.Verb == verbRemove || c.Verb == verbAdmit) {
		if err := leader.RemoveServer(raft.ServerID(c.Site), 0, callTimeout).Error(); err != nil {
			return state{}, errNoManager
		}
	}
	err = leader.commit(c)
	return m.f.replica.currentState(), err
}

func (s state) validateCommand(c command, from string, reports reportsBySite) error {
	_, known := s.Sites[c.Site]
	if !known && c.Verb != verbAdmit {
		return newUnknownSiteError(c.Site)
	}
	switch c.Verb {
	case verbAdmit, verbUpdate:
		if _, err := c.Member.validate(); err != nil {
			return err
		}
		if c.Member.Name != c.Site || c.Verb == verbUpdate && c.Site != from {
			return errors.New("a site may change only its own entry")
		}
		if c.Verb == verbAdmit {
			return s.checkAdmission(c, known)
		}
	case verbEvacuate:
		if pinned := s.findPinnedPool(c.Site); pinned != "" {
			return fmt.Errorf("the shares of pool %s at %s are pinned: first run `panaceactl sites unpin %[1]s %[2]s`",
				pinned, c.Site)
		}
	case verbPin:
		return s.checkPin(c, reports)
	case verbUnpin:
		if _, pinned := s.Pins[c.Pool][c.Site]; !pinned {
			return fmt.Errorf("pool %.80q is not pinned at %s", c.Pool, c.Site)
		}
	case verbRestore, verbRemove:
	default:
		return fmt.Errorf("the manager does not support command %.40q: upgrade it", c.Verb)
	}
	return nil
}

func newUnknownSiteError(site string) error {
	return &api.Error{
		Status:  http.StatusNotFound,
		Message: fmt.Sprintf("there is no site %.80q: `panaceactl sites` lists them", site),
	}
}

func (s state) findPinnedPool(site string) string {
	for pool, rows := range s.Pins {
		if _, pinned := rows[site]; pinned {
			return pool
		}
	}
	return ""
}

func (s state) checkAdmission(c command, known bool) error {
	switch {
	case known:
		return s.checkName(c.Member)
	case slices.Contains(s.SpentTokens, c.Token):
		return errors.New("the token was already used: create another with `panaceactl sites token`")
	case len(s.Sites) >= maxSites:
		return fmt.Errorf("a federation has at most %d sites", maxSites)
	}
	return nil
}

func (s state) checkPin(c command, reports reportsBySite) error {
	reported, shared := reports[c.Site].Pools[c.Pool]
	switch {
	case !shared:
		return fmt.Errorf("site %s reports no shared pool %.80q: `panaceactl sites` lists them", c.Site, c.Pool)
	case s.Evacuated[c.Site]:
		return fmt.Errorf("site %s is evacuated: first run `panaceactl sites restore %[1]s`", c.Site)
	case c.Shares.RemoteShare() > 1+1e-9:
		return api.Invalid(fmt.Sprintf("the shares add up to %.4g%%, more than 100%%", 100*c.Shares.RemoteShare()))
	}
	for to, share := range c.Shares {
		_, named := reported.SendTo[to]
		switch _, known := s.Sites[to]; {
		case !known:
			return newUnknownSiteError(to)
		case share < 0:
			return api.Invalid("a share cannot be negative")
		case !named:
			return fmt.Errorf("site %s cannot send pool %s to %s: it must be in send_to there, and reachable",
				c.Site, c.Pool, to)
		case !slices.Contains(reports[to].Pools[c.Pool].AcceptFrom, c.Site):
			return fmt.Errorf("site %s does not accept pool %s from %s: add it to accept_from there", to, c.Pool, c.Site)
		}
	}
	return nil
}

func (r voterStatus) checkRemoval(site string) error {
	if site == r.manager {
		return fmt.Errorf("site %s is the manager: stop its controller, and then remove it from another site", site)
	}
	remaining := listVoters(copyWithoutKey(r.servers, site))
	up := slices.DeleteFunc(slices.Clone(remaining), func(voter string) bool { return voter != r.manager && !r.ready[voter] })
	if 2*len(up) <= len(remaining) {
		return fmt.Errorf("without %s, only %d of %d voters would be up: first restart or remove those that are down",
			site, len(up), len(remaining))
	}
	return nil
}
