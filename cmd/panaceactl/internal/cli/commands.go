package cli

import "github.com/spf13/cobra"

func addCommands(root *cobra.Command) {
	group := func(title string, commands ...*cobra.Command) {
		root.AddGroup(&cobra.Group{ID: title, Title: title + ":"})
		for _, cmd := range commands {
			cmd.GroupID = title
		}
		root.AddCommand(commands...)
	}
	group("Set up", newRun(), newInit(), newToken(), newCheck())
	group("Monitor", newStatus(), newTop(), newExplain(), newEvents(), newLeaks(), newDashboard())
	group("Operate", newDrain(), newRejuvenate(), newApprove(), newHold(), newRelease(), newScale(), newForget())
	group("Administer a site", newAgents(), newMachines(), newOverlay(), newSites(), newBackup(), newRestore(), newCA(),
		newCredentials())
	group("Work with recordings", newExport(), newPredict(), newTrain(), newSimulate())
}

func newSimulate() *cobra.Command {
	simulate := &cobra.Command{Use: "simulate", Short: "Run the controller's algorithms in a simulation"}
	simulate.AddCommand(newSimulateScaling(), newSimulateModels(), newSimulateOverlay())
	return simulate
}
