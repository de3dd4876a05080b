.PHONY: tools

# Programs that some tests run. Without them those tests are skipped, except in CI.
tools:
	deploy/tools.sh
