package config

// ListenerTLS is a certificate presented to clients. Changed files are reloaded within a few seconds.
type ListenerTLS struct {
	// Cert is a PEM file with the certificate and its chain.
	Cert string `yaml:"cert"`
	// Key is a PEM file with the private key.
	Key string `yaml:"key"`
}

// InstanceTLS configures how the instances' certificates are verified.
type InstanceTLS struct {
	// CA is a PEM file of the authorities to trust. Default: the system's.
	CA string `yaml:"ca,omitempty"`
	// ServerName is the name that certificates must have. Default: the host of the instance's address.
	ServerName string `yaml:"server_name,omitempty"`
	// Cert is a PEM file with a client certificate, for instances that ask for one.
	Cert string `yaml:"cert,omitempty"`
	// Key is a PEM file with the client certificate's private key.
	Key string `yaml:"key,omitempty"`
}

func (t *ListenerTLS) normalize(at sourcePosition) {
	if t == nil {
		return
	}
	at.resolvePath(&t.Cert)
	at.resolvePath(&t.Key)
	if t.Cert == "" || t.Key == "" {
		at.reject("needs both cert and key")
	}
}

func (t *InstanceTLS) normalize(at sourcePosition) {
	if t == nil {
		return
	}
	at.resolvePath(&t.CA)
	at.resolvePath(&t.Cert)
	at.resolvePath(&t.Key)
	if (t.Cert == "") != (t.Key == "") {
		at.reject("give both cert and key, or neither")
	}
}
