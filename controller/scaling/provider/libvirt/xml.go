package libvirt

import (
	"cmp"
	"encoding/base64"
	"fmt"
	"html"
	"path"

	"panacea/controller/scaling/provider"
)

const tagNamespace = "urn:panacea:machine:1"

// ownerTag is a domain's metadata. It includes the name, so that an operator's clone does not match.
type ownerTag struct {
	Owner       string `xml:"owner,attr"`
	Name        string `xml:"name,attr"`
	StoragePool string `xml:"pool,attr"`
}

func (m ownerTag) matches(owner, name string) bool { return m.Owner == owner && m.Name == name }

type volume struct {
	Capacity uint64 `xml:"capacity"`
	Path     string `xml:"target>path"`
	Format   struct {
		Type string `xml:"type,attr"`
	} `xml:"target>format"`
}

func formatDiskName(name string) string { return name + ".qcow2" }

func buildDiskXML(name string, image volume) string {
	return fmt.Sprintf(`<volume>
  <name>%s</name>
  <capacity>%d</capacity>
  <allocation>0</allocation>
  <target><format type="qcow2"/></target>
  <backingStore><path>%s</path><format type="%s"/></backingStore>
</volume>`, html.EscapeString(formatDiskName(name)), image.Capacity,
		html.EscapeString(image.Path), html.EscapeString(cmp.Or(image.Format.Type, "raw")))
}

// encodeCredential returns a credential that makes the guest's systemd write agentConfig at boot. See
// tmpfiles.d(5) and systemd.system-credentials(7).
func encodeCredential(agentConfig string) string {
	encode := func(text string) string { return base64.StdEncoding.EncodeToString([]byte(text)) }
	return "io.systemd.credential.binary:tmpfiles.extra=" +
		encode(fmt.Sprintf("f+~ %s 0600 root root - %s\n", provider.AgentConfigFile, encode(agentConfig)))
}

// buildDomainXML names the disk by its path, since AppArmor's helper cannot follow a volume's name.
func (p *Provider) buildDomainXML(order provider.Order, image volume) string {
	text, cpu := html.EscapeString, ""
	if p.hypervisor == "kvm" {
		cpu = `<cpu mode="host-model"/>`
	}
	return fmt.Sprintf(`<domain type="%[1]s">
  <name>%[2]s</name>
  <metadata><panacea:machine xmlns:panacea="%[3]s" owner="%[4]s" name="%[2]s" pool="%[5]s"/></metadata>
  <memory unit="bytes">%[6]d</memory>
  <vcpu>%[7]d</vcpu>%[8]s
  <os><type>hvm</type><smbios mode="sysinfo"/></os>
  <features><acpi/></features>
  <sysinfo type="smbios"><oemStrings><entry>%[9]s</entry></oemStrings></sysinfo>
  <devices>
    <disk type="file" device="disk">
      <driver name="qemu" type="qcow2"/>
      <source file="%[10]s"/>
      <target dev="vda" bus="virtio"/>
    </disk>
    <interface type="network"><source network="%[11]s"/><model type="virtio"/></interface>
    <console type="pty"/>
    <rng model="virtio"><backend model="random">/dev/urandom</backend></rng>
  </devices>
</domain>`, text(p.hypervisor), text(order.Name), tagNamespace, text(order.Owner), text(p.storagePool),
		p.memory, p.cpus, cpu, encodeCredential(order.AgentConfig),
		text(path.Join(path.Dir(image.Path), formatDiskName(order.Name))), text(p.network))
}
