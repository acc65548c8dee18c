version: "2"
run:
  build-tags: [bench, soak]
linters:
  default: standard
  enable:
    - bodyclose
    - copyloopvar
    - depguard
    - durationcheck
    - errorlint
    - forcetypeassert
    - misspell
    - nilerr
    - nolintlint
    - revive
    - unconvert
    - usestdlibvars
    - wastedassign
  settings:
    errcheck:
      # A failed write to a terminal, or close of something only read, has no remedy.
      exclude-functions: [fmt.Fprint, fmt.Fprintf, fmt.Fprintln]
    misspell:
      mode: restricted
    nolintlint:
      require-explanation: true
      require-specific: true
    staticcheck:
      dot-import-whitelist: [github.com/kubectl-gpu/kubectl-gpu/e2e/harness]
    revive:
      rules:
        - name: exported
        - name: package-comments
        - name: error-return
        - name: unreachable-code
        - name: unused-parameter
    # Which part may import which. docs/architecture.md has the same table.
    depguard:
      rules:
        api:
          files: ["${config-path}/api/**"]
          list-mode: lax
          deny: &ours
            - {pkg: github.com/kubectl-gpu/kubectl-gpu, desc: see the table in docs/architecture.md}
          allow: [github.com/kubectl-gpu/kubectl-gpu/api]
        standard-library-only:
          files: ["${config-path}/api/keys/*", "${config-path}/api/ranked/*", "${config-path}/api/tree/*", "!$test"]
          allow: [$gostd]
        plugin:
          files: ["${config-path}/plugin/**"]
          list-mode: lax
          deny:
            - {pkg: github.com/kubectl-gpu/kubectl-gpu, desc: see the table in docs/architecture.md}
            - {pkg: k8s.io/kubernetes, desc: the plugin must stay small and installable}
            - {pkg: sigs.k8s.io/controller-runtime, desc: the plugin must start fast}
            - {pkg: github.com/aws, desc: the plugin must stay small}
          allow:
            - github.com/kubectl-gpu/kubectl-gpu/api
            - github.com/kubectl-gpu/kubectl-gpu/plugin
            - github.com/kubectl-gpu/kubectl-gpu/scheduler/planner
            - github.com/kubectl-gpu/kubectl-gpu/scheduler/simulate
        scheduler:
          files: ["${config-path}/scheduler/**"]
          list-mode: lax
          deny: *ours
          allow: [github.com/kubectl-gpu/kubectl-gpu/api, github.com/kubectl-gpu/kubectl-gpu/scheduler]
        planner:
          files: ["${config-path}/scheduler/planner/*", "!$test"]
          allow: [cmp, maps, math, slices]
        slicer:
          files: ["${config-path}/scheduler/slicer/*", "!$test"]
          allow: [cmp, maps, slices, github.com/kubectl-gpu/kubectl-gpu/api/mig, github.com/kubectl-gpu/kubectl-gpu/scheduler/planner]
        webhook:
          files: ["${config-path}/webhook/**"]
          list-mode: lax
          deny: *ours
          allow: [github.com/kubectl-gpu/kubectl-gpu/api, github.com/kubectl-gpu/kubectl-gpu/webhook]
        controller:
          files: ["${config-path}/controller/**"]
          list-mode: lax
          deny: *ours
          allow: [github.com/kubectl-gpu/kubectl-gpu/api, github.com/kubectl-gpu/kubectl-gpu/controller]
        sidecar:
          files: ["${config-path}/sidecar/**"]
          list-mode: lax
          deny:
            - {pkg: github.com/kubectl-gpu/kubectl-gpu, desc: see the table in docs/architecture.md}
            - {pkg: k8s.io, desc: the sidecar must stay small}
          allow:
            - github.com/kubectl-gpu/kubectl-gpu/api/keys
            - github.com/kubectl-gpu/kubectl-gpu/api/ranked
            - github.com/kubectl-gpu/kubectl-gpu/api/results
            - github.com/kubectl-gpu/kubectl-gpu/api/tree
            - github.com/kubectl-gpu/kubectl-gpu/sidecar
  exclusions:
    presets: [std-error-handling]
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
formatters:
  enable: [gofmt]
