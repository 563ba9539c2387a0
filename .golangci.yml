version: "2"
run:
  build-tags: [e2e, bench]
  allow-parallel-runners: true
linters:
  default: standard
  enable: [copyloopvar, depguard, errorlint, funlen, gocognit, intrange, misspell, nolintlint, revive, unconvert, usestdlibvars]
  settings:
    funlen: {lines: 80, statements: 55}
    gocognit: {min-complexity: 30}
    misspell: {mode: restricted}
    nolintlint: {require-explanation: true, require-specific: true}
    depguard:
      rules:
        logging:
          deny:
            - {pkg: "github.com/sirupsen/logrus", desc: "use log/slog"}
            - {pkg: "math/rand$", desc: "use math/rand/v2"}
  exclusions:
    presets: [std-error-handling]
formatters:
  enable: [gofmt, goimports]
  settings:
    goimports: {local-prefixes: [panacea]}
