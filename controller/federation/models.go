package federation

import (
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"time"
)

const modelTimeout = 2 * time.Minute

// Model is a trained model, which the federation transfers as opaque bytes.
type Model struct {
	Data []byte
	// Failures is the number of failed runs in its training data. The model with the highest count is
	// distributed.
	Failures int
}

type modelOffer struct {
	Site     string `json:"site"`
	Digest   string `json:"digest"`
	Failures int    `json:"failures"`
}

func computeDigest(data []byte) string { return fmt.Sprintf("%x", sha256.Sum256(data)) }

func (m Model) newOffer(site string) modelOffer {
	if len(m.Data) == 0 {
		return modelOffer{}
	}
	return modelOffer{Site: site, Digest: computeDigest(m.Data), Failures: m.Failures}
}

// sharesWith reports whether the pool sends requests to site or accepts them from it.
func (r poolReport) sharesWith(site string) bool {
	_, sends := r.SendTo[site]
	return sends || slices.Contains(r.AcceptFrom, site)
}

// selectBestModel picks the model for a site that has none, among the sites that it shares the pool with.
func selectBestModel(site string, reports map[string]poolReport) (best modelOffer) {
	if reports[site].Model.Digest != "" {
		return best
	}
	for owner, reported := range reports {
		offer := reported.Model
		offer.Site = owner
		better := best.Digest == "" ||
			cmp.Or(cmp.Compare(offer.Failures, best.Failures), cmp.Compare(best.Site, owner)) > 0
		if offer.Digest != "" && better && reported.sharesWith(site) && reports[site].sharesWith(owner) {
			best = offer
		}
	}
	return best
}

func (f *Federation) serveModel(_ context.Context, from, pool string) ([]byte, error) {
	if p := f.sharedPools()[pool]; p != nil {
		options, _ := p.snapshot()
		if slices.Contains(options.Config.SendTo, from) || slices.Contains(options.Config.AcceptFrom, from) {
			return options.Model.Data, nil
		}
	}
	return nil, fmt.Errorf("pool %.80q is not shared with %s", pool, from)
}

func (f *Federation) fetchModels() {
	f.mu.Lock()
	offers := f.lastResponse.Models
	f.mu.Unlock()
	for name, p := range f.sharedPools() {
		f.setProblem("model "+name, p.adoptModel(offers[name]))
	}
}

// adoptModel fetches and adopts the offered model. Until there is an offer, it adopts the last model saved.
func (p *Pool) adoptModel(offer modelOffer) error {
	p.mu.Lock()
	adopt, own, adopted := p.options.Adopt, p.offer, p.adoptedDigest
	p.mu.Unlock()
	if adopt == nil || own.Digest != "" || adopted != "" && (offer.Digest == "" || offer.Digest == adopted) {
		return nil
	}
	path := filepath.Join(p.f.dir, p.name+".model")
	data, err := os.ReadFile(path)
	fetched := offer.Digest != "" && computeDigest(data) != offer.Digest
	if fetched {
		ctx, cancel := context.WithTimeout(p.f.ctx, modelTimeout)
		defer cancel()
		data, err = callProcedure(ctx, p.f.client, offer.Site, modelRPC, p.name)
	}
	if err != nil || fetched && computeDigest(data) != offer.Digest {
		return nil // no saved model yet, or the next offer retries the fetch
	}
	p.mu.Lock()
	p.adoptedDigest = computeDigest(data)
	p.mu.Unlock()
	if err := adopt(data); err != nil {
		p.f.publishSiteEvent(true, "pool %s cannot use another site's model: %s", p.name, err)
		return nil
	}
	if !fetched {
		return nil
	}
	return writePrivate(path, data)
}
