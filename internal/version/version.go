// Package version says which build this is.
package version

// Version is set by the Makefile at link time.
var Version = "dev"
