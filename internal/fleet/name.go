package fleet

import (
	"fmt"
	"regexp"
)

// Names become NATS subject tokens, file names and metric labels, so the alphabet is small.
var namePattern = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9_-]{0,62}$`)

// CheckName refuses what cannot name a site, pool, agent or instance.
func CheckName(name string) error {
	if !namePattern.MatchString(name) {
		return fmt.Errorf("%.80q is not a valid name: use 1 to 63 letters, digits, '-' or '_', starting with a letter or digit", name)
	}
	return nil
}
