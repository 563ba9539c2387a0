// Package scaffold is `panaceactl init`: a new site's CA and first configs.
package scaffold

import (
	"cmp"
	"embed"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"syscall"
	"text/template"

	"panacea/internal/config"
	"panacea/internal/fleet"
	"panacea/internal/pki"
)

//go:embed *.tmpl
var files embed.FS

// Site describes the site to create, and its directories.
type Site struct {
	Name, Pool, Listen string
	Dir, DataDir       string
}

// Result has the paths that Write created.
type Result struct {
	ControllerFile, AgentFile, DataDir string
	// Packaged means that the configs are where the systemd units look for them.
	Packaged bool
}

// Check returns an error that names the flag whose value would make the config invalid.
func (s Site) Check() error {
	for flag, err := range map[string]error{"--site": fleet.CheckName(s.Name), "--pool": fleet.CheckName(s.Pool),
		"--listen": config.CheckAddress(s.Listen)} {
		if err != nil {
			return fmt.Errorf("%s %w", flag, err)
		}
	}
	return nil
}

// Write creates the site's CA and config files. It overwrites no file, and keeps an existing agent.yaml.
func Write(site Site) (Result, error) {
	result := Result{ControllerFile: filepath.Join(site.Dir, "controller.yaml"), AgentFile: filepath.Join(site.Dir, "agent.yaml")}
	if _, err := os.Stat(result.ControllerFile); err == nil {
		return result, fmt.Errorf("%s already exists: remove it, or specify another directory", result.ControllerFile)
	}
	dir, err := filepath.Abs(site.Dir)
	if err != nil {
		return result, err
	}
	values := struct {
		Site
		AgentDataDir string
	}{site, "agent-data"}
	defaultDataDir := filepath.Join(dir, "data")
	result.Packaged = dir == filepath.Dir(config.DefaultControllerFile)
	if result.Packaged {
		defaultDataDir, values.AgentDataDir = config.DefaultControllerDir, ""
	}
	if result.DataDir, err = filepath.Abs(cmp.Or(site.DataDir, defaultDataDir)); err != nil {
		return result, err
	}
	values.DataDir = result.DataDir
	if err := errors.Join(os.MkdirAll(dir, 0o755), createAuthority(result.DataDir, site.Name)); err != nil {
		return result, err
	}
	templates := template.Must(template.New("").Funcs(template.FuncMap{"quote": strconv.Quote}).ParseFS(files, "*.tmpl"))
	for _, path := range []string{result.AgentFile, result.ControllerFile} {
		file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o644)
		if err == nil {
			err = errors.Join(templates.ExecuteTemplate(file, filepath.Base(path)+".tmpl", values), file.Close())
		}
		if err != nil && !errors.Is(err, fs.ErrExist) {
			return result, err
		}
	}
	return result, nil
}

func createAuthority(dataDir, site string) error {
	if err := os.MkdirAll(dataDir, 0o700); err != nil {
		return err
	}
	if _, err := pki.CreateOrOpen(pki.Dir(dataDir), site); err != nil {
		return err
	}
	return ChownToOwner(dataDir)
}

// ChownToOwner recursively sets the owner of dataDir's files to that of dataDir, which a distribution
// package creates for the controller's system user.
func ChownToOwner(dataDir string) error {
	var owner syscall.Stat_t
	if err := syscall.Stat(dataDir, &owner); err != nil || int(owner.Uid) == os.Getuid() {
		return err
	}
	return filepath.WalkDir(dataDir, func(path string, _ fs.DirEntry, err error) error {
		return cmp.Or(err, os.Lchown(path, int(owner.Uid), int(owner.Gid)))
	})
}
