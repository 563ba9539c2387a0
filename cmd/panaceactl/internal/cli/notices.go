package cli

import (
	"fmt"
	"io"

	"panacea/controller/api"
)

// printNotices prints each distinct notice once, with the instances that have it.
func printNotices(w io.Writer, instances ...api.InstanceStatus) {
	var messages []string
	instanceIDs := map[string][]string{}
	for _, inst := range instances {
		for _, notice := range inst.Notices {
			if instanceIDs[notice.Message] == nil {
				messages = append(messages, notice.Message)
			}
			instanceIDs[notice.Message] = append(instanceIDs[notice.Message], inst.ID)
		}
	}
	for _, message := range messages {
		subject := instanceIDs[message][0]
		if otherCount := len(instanceIDs[message]) - 1; otherCount > 0 {
			subject += fmt.Sprintf(" and %d more", otherCount)
		}
		fmt.Fprintln(w, sanitizeText(fmt.Sprintf("  notice (%s): %s", subject, message)))
	}
}
