package dockerapi

import "testing"

func TestSelectVersionPrefix(t *testing.T) {
	for engineVersion, expected := range map[string]string{"1.41": "/v1.41", "1.52": "/v1.52", "1.100": "/v1.52", "": ""} {
		if actual := selectVersionPrefix(engineVersion); actual != expected {
			t.Errorf("selectVersionPrefix(%q) = %q, expected %q", engineVersion, actual, expected)
		}
	}
}
