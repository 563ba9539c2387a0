package pki

import (
	"fmt"
	"slices"
	"time"
)

// CA describes one generation of a site's CA.
type CA struct {
	Generation int       `json:"generation"`
	Key        KeyID     `json:"key"`
	Created    time.Time `json:"created"`
	Expires    time.Time `json:"expires"`
}

// CAs returns the CAs that are trusted, oldest first. The last one signs.
func (a *Authority) CAs() []CA {
	a.mu.RLock()
	defer a.mu.RUnlock()
	var cas []CA
	for i, s := range a.state.Signers {
		generation := a.state.Generation - len(a.state.Signers) + 1 + i
		cas = append(cas, CA{generation, KeyOf(s.root), s.root.NotBefore.Add(clockSkew), s.root.NotAfter})
	}
	return cas
}

// Rotate creates a new CA, which signs from now on. The old CA cross-signs it and stays trusted until
// Retire, so old and new certificates verify each other.
func (a *Authority) Rotate() error {
	a.writeMu.Lock()
	defer a.writeMu.Unlock()
	state := a.state
	if len(state.Signers) > 1 {
		return RejectionError("a rotation is in progress: finish it with `panaceactl ca retire`")
	}
	state.Generation++
	next, err := newSigner(a.site, state.Generation)
	if err != nil {
		return fmt.Errorf("create a CA: %w", err)
	}
	crossSigned, err := state.currentSigner().crossSign(next)
	if err != nil {
		return fmt.Errorf("cross-sign the new CA: %w", err)
	}
	state.Signers = []signer{state.currentSigner(), next}
	state.Lineage = slices.Concat([][]byte{crossSigned}, state.Lineage[:min(len(state.Lineage), maxLineage-1)])
	return a.replaceState(state)
}

// Retire completes a rotation: the old CA's key is erased, and its certificates and tokens become
// invalid. An agent that missed the rotation renews when it reconnects.
func (a *Authority) Retire() error {
	a.writeMu.Lock()
	defer a.writeMu.Unlock()
	state := a.state
	if len(state.Signers) == 1 {
		return RejectionError("there is no old CA to retire: start with `panaceactl ca rotate`")
	}
	state.Signers = []signer{state.currentSigner()}
	return a.replaceState(state)
}

func (a *Authority) replaceState(state authorityState) error {
	if err := writeFile(authorityFile(a.dir), state); err != nil {
		return fmt.Errorf("save the site's CA: %w", err)
	}
	a.mu.Lock()
	a.state = state
	a.mu.Unlock()
	if err := a.reissueLocalIdentities(); err != nil {
		return err
	}
	return state.writeBundle(a.dir)
}
