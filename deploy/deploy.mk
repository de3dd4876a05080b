.PHONY: tools images up down test-cluster

# Only from make's command line: a CONTEXT that happens to be in the environment names no cluster.
given = $(if $(filter command line,$(origin $(1))),$($(1)))
UP = PATH="$$PATH:$(CURDIR)/.tools/bin" $(BIN)/python -m deploy.up \
	--context "$(call given,CONTEXT)" --registry "$(call given,REGISTRY)" \
	--base "$(call given,BASE)" --tag "$(call given,TAG)"

# Programs that some tests run. Without them those tests are skipped, except in CI.
tools:
	deploy/tools.sh

images up down: setup
	@$(UP) $@

test-cluster: setup
	tests/deploy/cluster/run.sh
