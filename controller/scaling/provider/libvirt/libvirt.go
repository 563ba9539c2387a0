// Package libvirt provides virtual machines, each on a copy-on-write disk over one image.
package libvirt

import (
	"context"
	"encoding/xml"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strconv"

	"github.com/digitalocean/go-libvirt"
	"github.com/dustin/go-humanize"

	"panacea/controller/scaling/provider"
)

// Provider implements provider.Provider. Its methods ignore their context: the controller kills a plug-in
// that times out.
type Provider struct {
	host *libvirt.Libvirt

	storagePool, image, network, hypervisor string
	memory                                  uint64
	cpus                                    int
}

// Open connects to libvirtd.
func Open(_ context.Context, settings provider.Settings) (provider.Provider, error) {
	p := &Provider{storagePool: "default", network: "default", hypervisor: "kvm"}
	uri, memory, cpus := "qemu:///system", "1GiB", "1"
	err := settings.Read(map[string]*string{
		"uri": &uri, "storage_pool": &p.storagePool, "image": &p.image, "network": &p.network,
		"hypervisor": &p.hypervisor, "memory": &memory, "cpus": &cpus,
	})
	if err != nil {
		return nil, err
	}
	if p.memory, err = humanize.ParseBytes(memory); err != nil || p.memory < 1<<20 {
		return nil, fmt.Errorf("invalid memory %q: expected a size of at least 1MiB, such as 2GiB", memory)
	}
	if p.cpus, err = strconv.Atoi(cpus); err != nil || p.cpus < 1 {
		return nil, fmt.Errorf("invalid cpus %q: expected a positive integer", cpus)
	}
	address, err := url.Parse(uri)
	if err == nil {
		selectSocket(address, runtimeDirectory)
		p.host, err = libvirt.ConnectToURI(address)
	}
	return p, err
}

// Close ends the connection, which libvirtd would otherwise log as an error.
func (p *Provider) Close() error { return p.host.Disconnect() }

// Create defines the domain first and Destroy undefines it last, since only the domain holds the owner tag.
func (p *Provider) Create(_ context.Context, order provider.Order) error {
	pool, err := p.host.StoragePoolLookupByName(p.storagePool)
	if err != nil {
		return err
	}
	image, err := p.describeImage(pool)
	if err != nil {
		return fmt.Errorf("image %s: %w", p.image, err)
	}
	if _, err := p.host.StorageVolLookupByName(pool, formatDiskName(order.Name)); err == nil {
		return fmt.Errorf("volume %s already exists", formatDiskName(order.Name))
	}
	domain, err := p.host.DomainDefineXMLFlags(p.buildDomainXML(order, image), libvirt.DomainDefineValidate)
	if err != nil {
		return fmt.Errorf("define the domain: %w", err)
	}
	if _, err := p.host.StorageVolCreateXML(pool, buildDiskXML(order.Name, image), 0); err != nil {
		return fmt.Errorf("create the disk: %w", err)
	}
	if err := p.host.DomainCreate(domain); err != nil {
		return fmt.Errorf("start the domain: %w", err)
	}
	return nil
}

func (p *Provider) describeImage(pool libvirt.StoragePool) (image volume, err error) {
	found, err := p.host.StorageVolLookupByName(pool, p.image)
	if err != nil {
		return image, err
	}
	text, err := p.host.StorageVolGetXMLDesc(found, 0)
	if err == nil {
		err = xml.Unmarshal([]byte(text), &image)
	}
	return image, err
}

// readOwnerTag returns the zero ownerTag for a domain that has none, or no longer exists.
func (p *Provider) readOwnerTag(domain libvirt.Domain) (m ownerTag, err error) {
	text, err := p.host.DomainGetMetadata(domain, int32(libvirt.DomainMetadataElement),
		libvirt.OptString{tagNamespace}, libvirt.DomainAffectCurrent)
	if err != nil {
		return m, ignoreCodes(err, libvirt.ErrNoDomainMetadata, libvirt.ErrNoDomain)
	}
	err = xml.Unmarshal([]byte(text), &m)
	return m, err
}

// List implements provider.Provider.
func (p *Provider) List(_ context.Context, owner string) (machines []provider.Machine, err error) {
	domains, _, err := p.host.ConnectListAllDomains(1, 0)
	if err != nil {
		return nil, err
	}
	for _, domain := range domains {
		m, err := p.readOwnerTag(domain)
		if err != nil {
			return nil, err
		}
		if m.matches(owner, domain.Name) {
			machines = append(machines, provider.Machine{Name: domain.Name, Down: domain.ID < 0})
		}
	}
	return machines, nil
}

// Destroy implements provider.Provider.
func (p *Provider) Destroy(_ context.Context, owner, name string) error {
	domain, err := p.host.DomainLookupByName(name)
	if err != nil {
		return ignoreCodes(err, libvirt.ErrNoDomain)
	}
	m, err := p.readOwnerTag(domain)
	if err != nil || !m.matches(owner, name) {
		return err
	}
	if domain.ID >= 0 {
		if err := p.host.DomainDestroy(domain); err != nil {
			return fmt.Errorf("stop the domain: %w", err)
		}
	}
	if err := p.deleteDisk(m); ignoreCodes(err, libvirt.ErrNoStorageVol) != nil {
		return fmt.Errorf("delete the disk: %w", err)
	}
	return p.host.DomainUndefineFlags(domain, libvirt.DomainUndefineManagedSave|libvirt.DomainUndefineSnapshotsMetadata)
}

func (p *Provider) deleteDisk(m ownerTag) error {
	pool, err := p.host.StoragePoolLookupByName(m.StoragePool)
	if err != nil {
		return err
	}
	disk, err := p.host.StorageVolLookupByName(pool, formatDiskName(m.Name))
	if err != nil {
		return err
	}
	return p.host.StorageVolDelete(disk, libvirt.StorageVolDeleteNormal)
}

// ignoreCodes returns nil if err is a libvirt error with one of codes, and otherwise err.
func ignoreCodes(err error, codes ...libvirt.ErrorNumber) error {
	if libvirtErr, ok := errors.AsType[libvirt.Error](err); ok &&
		slices.Contains(codes, libvirt.ErrorNumber(libvirtErr.Code)) {
		return nil
	}
	return err
}
