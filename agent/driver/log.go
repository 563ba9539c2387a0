package driver

import (
	"os"
	"os/exec"
	"path/filepath"
)

// redirectOutput appends cmd's output to path. If path cannot be opened the output is discarded, so that
// the service still starts. The caller calls done once cmd has started.
func redirectOutput(cmd *exec.Cmd, path string) (done func()) {
	_ = os.MkdirAll(filepath.Dir(path), 0o700) // OpenFile fails too
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return func() {}
	}
	cmd.Stdout, cmd.Stderr = file, file
	return func() { file.Close() }
}
