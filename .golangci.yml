version: "2"
run:
  tests: true
  allow-parallel-runners: true
linters:
  default: standard # errcheck, govet, ineffassign, staticcheck, unused
  enable:
    - depguard
    - errorlint
    - misspell
    - revive
  settings:
    # Imports run down the layers of docs/internals.md. Each rule denies a layer the ones above it.
    depguard:
      rules:
        pkg:
          files: ["**/pkg/**", "!$test"]
          deny:
            - &tool {pkg: github.com/warprail/warprail/internal/tool, desc: it lies above this layer}
        core:
          files: ["**/internal/core/**", "!$test"]
          deny:
            - *tool
            - &pkg {pkg: github.com/warprail/warprail/pkg, desc: it lies above this layer}
        proxy:
          files: ["**/internal/proxy/**", "!$test"]
          deny:
            - *tool
            - *pkg
            - &core {pkg: github.com/warprail/warprail/internal/core, desc: it lies above this layer}
        bootstrap:
          files: ["**/internal/bootstrap/**", "!$test"]
          deny:
            - *tool
            - *pkg
            - *core
            - &proxy {pkg: github.com/warprail/warprail/internal/proxy, desc: it lies above this layer}
        transport:
          files: ["**/internal/transport/**", "!$test"]
          deny:
            - *tool
            - *pkg
            - *core
            - *proxy
            - &bootstrap {pkg: github.com/warprail/warprail/internal/bootstrap, desc: it lies above this layer}
        memory:
          files: ["**/internal/device/**", "**/internal/mem/**", "!$test"]
          deny:
            - *tool
            - *pkg
            - *core
            - *proxy
            - *bootstrap
            - &transport {pkg: github.com/warprail/warprail/internal/transport, desc: it lies above this layer}
        topology:
          files: ["**/internal/topology/**", "!$test"]
          deny:
            - *tool
            - *pkg
            - *core
            - *proxy
            - *bootstrap
            - *transport
            - &device {pkg: github.com/warprail/warprail/internal/device, desc: it lies above this layer}
            - &mem {pkg: github.com/warprail/warprail/internal/mem, desc: it lies above this layer}
        sys:
          files: ["**/internal/sys/**", "!$test"]
          deny:
            - *tool
            - *pkg
            - *core
            - *proxy
            - *bootstrap
            - *transport
            - *device
            - *mem
            - &topology {pkg: github.com/warprail/warprail/internal/topology, desc: it lies above this layer}
        leaves:
          files: ["**/internal/config/**", "**/internal/errs/**", "**/internal/idle/**", "**/cuda/**", "!$test"]
          deny:
            - *tool
            - *pkg
            - *core
            - *proxy
            - *bootstrap
            - *transport
            - *device
            - *mem
            - *topology
            - &sys {pkg: github.com/warprail/warprail/internal/sys, desc: it lies above this layer}
        testkit:
          files: ["!$test", "!**/internal/testkit/**", "!**/exampletest/**", "!**/test/**"]
          deny:
            - {pkg: github.com/warprail/warprail/internal/testkit, desc: only tests use stand-ins}
    revive:
      rules:
        - name: context-as-argument
          arguments:
            - allowTypesBefore: "*testing.T,*testing.B,testing.TB,*rapid.T"
        - name: error-naming
        - name: error-return
        - name: error-strings
        - name: exported
        - name: indent-error-flow
        - name: package-comments
        - name: receiver-naming
        - name: superfluous-else
        - name: unreachable-code
        - name: var-naming
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
