// Package modelfile loads model files from disk.
package modelfile

import (
	"fmt"
	"io"
	"os"

	"panacea/predictor/training"
)

// Read returns the model at path, and the file's bytes.
func Read(path string) (*training.Model, []byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, nil, err
	}
	defer file.Close()
	data, err := io.ReadAll(io.LimitReader(file, training.MaxModelBytes+1))
	if err != nil {
		return nil, nil, err
	}
	model, err := training.Decode(data)
	if err != nil {
		return nil, nil, fmt.Errorf("%s: %w", path, err)
	}
	return model, data, nil
}
