package main

import (
	"encoding/base64"
	"net/http/httptest"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"panacea/controller/scaling/provider"
	"panacea/controller/scaling/provider/providertest"
)

// TestMain doubles as the plug-in.
func TestMain(m *testing.M) {
	if os.Getenv("EC2_PLUGIN") != "" {
		main()
	}
	os.Exit(m.Run())
}

// startServer returns a fake EC2 server, and a constructor of plug-ins whose environment lets them reach
// only that server.
func startServer(t *testing.T) (*server, func(provider.Settings) provider.Plugin) {
	s := new(server)
	endpoint := httptest.NewServer(s)
	t.Cleanup(endpoint.Close)
	command := []string{
		"env", "-i", "EC2_PLUGIN=1", "HOME=" + t.TempDir(),
		"AWS_EC2_METADATA_DISABLED=true", "AWS_ENDPOINT_URL=" + endpoint.URL,
		"AWS_ACCESS_KEY_ID=test", "AWS_SECRET_ACCESS_KEY=test", os.Args[0],
	}
	return s, func(settings provider.Settings) provider.Plugin {
		settings["region"] = "eu-west-1"
		return provider.Plugin{Command: command, Settings: settings}
	}
}

func decodeBase64(text string) string {
	decoded, _ := base64.StdEncoding.DecodeString(text)
	return string(decoded)
}

func TestContract(t *testing.T) {
	s, plugin := startServer(t)
	providertest.Run(t, providertest.Subject{
		Provider: plugin(provider.Settings{"image": "ami-1234", "instance_type": "t3.small"}),
		Broken:   plugin(provider.Settings{"image": "ami-gone", "instance_type": "t3.small"}),
		// The console's "launch more like this" copies the tags.
		Foreign: func(name string) {
			s.mu.Lock()
			defer s.mu.Unlock()
			owner, _, _ := strings.CutLast(name, "-")
			s.addInstance(&instance{State: "running", tags: map[string]string{"Name": name, ownerTag: owner}})
		},
		Stop:   func(name string) { s.forEachInstance(name, func(i *instance) { i.State = "stopped" }) },
		Exists: func(name string) bool { return s.forEachInstance(name, func(*instance) {}) > 0 },
		AgentConfig: func(name string) (text string) {
			s.forEachInstance(name, func(i *instance) { text = decodeBase64(i.launch.Get("UserData")) })
			return decodeBase64(regexp.MustCompile(`content: (.*)}`).FindStringSubmatch(text)[1])
		},
	})
}

func TestCreate_IsIdempotentAndAppliesSettings(t *testing.T) {
	s, plugin := startServer(t)
	s.lostResponseCount = 1
	p := plugin(provider.Settings{
		"launch_template": "shop", "subnet": "subnet-1", "security_groups": "sg-1, sg-2",
		"instance_profile": "role", "key_name": "key",
	})
	if err := p.Create(t.Context(), provider.Order{Owner: "web", Name: "web-a"}); err != nil {
		t.Fatal(err)
	}
	n := s.forEachInstance("web-a", func(i *instance) {
		for key, expected := range map[string]string{
			"LaunchTemplate.LaunchTemplateName": "shop", "SubnetId": "subnet-1", "SecurityGroupId.2": "sg-2",
			"IamInstanceProfile.Name": "role", "KeyName": "key", "ImageId": "", "InstanceType": "",
		} {
			if i.launch.Get(key) != expected || i.launch.Has(key) != (expected != "") {
				t.Errorf("%s is %q, expected %q", key, i.launch[key], expected)
			}
		}
	})
	if n != 1 {
		t.Errorf("%d instances were launched", n)
	}
}

func TestCreate_RetriesThrottlingAndEnablesAgent(t *testing.T) {
	s, plugin := startServer(t)
	s.throttledCount = 3
	p := plugin(provider.Settings{"launch_template": "shop"})
	if err := p.Create(t.Context(), provider.Order{Owner: "web", Name: "web-a"}); err != nil {
		t.Fatal(err)
	}
	var cloudConfig string
	s.forEachInstance("web-a", func(i *instance) { cloudConfig = decodeBase64(i.launch.Get("UserData")) })
	if !strings.Contains(cloudConfig, "[systemctl, enable, panacea-agent]") {
		t.Errorf("the user data does not enable the agent:\n%s", cloudConfig)
	}
}

func TestList_ReportsTerminationAtLaunch(t *testing.T) {
	const reason = "Client.VolumeLimitExceeded: Volume limit exceeded"
	s, plugin := startServer(t)
	p := plugin(provider.Settings{"launch_template": "shop"})
	if err := p.Create(t.Context(), provider.Order{Owner: "web", Name: "web-a"}); err != nil {
		t.Fatal(err)
	}
	s.forEachInstance("web-a", func(i *instance) { i.State, i.Reason = "terminated", reason })
	expected := []provider.Machine{{Name: "web-a", Down: true, Terminated: true, Reason: reason}}
	if machines, err := p.List(t.Context(), "web"); err != nil || !slices.Equal(machines, expected) {
		t.Errorf("List returned %+v, %v; expected %+v", machines, err, expected)
	}
}
