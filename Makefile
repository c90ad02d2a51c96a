# Every target does its own set-up: a virtual environment in .venv, and Redis if none is on PATH.

VENV := .venv
BIN := $(VENV)/bin
CONSTRAINTS := constraints.txt
export PATH := $(PATH):$(CURDIR)/.tools/bin
# The tests start hundreds of processes, and each would compile its imports again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo demo-report test test-quick lint docs wheel chaos conformance bench upgrade redis clean

demo: $(VENV)/.has-local redis ## Summarize the example tickets; with no key, on the local model
	$(BIN)/jobmill summarize examples/tickets.csv

demo-report: $(VENV)/.has-report redis ## Report on three weeks of tickets; with no key, without a model
	$(BIN)/jobmill report examples/three-weeks.csv --series demo --by product --html demo-report.html

test: $(VENV)/.has-dev redis
	$(BIN)/pytest -n 4 --dist loadfile

test-quick: $(VENV)/.has-dev redis ## Each kind from end to end, and every test that needs no server
	$(BIN)/pytest -n 2 --dist loadfile --quick

lint: $(VENV)/.has-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: $(VENV)/.has-dev ## Write the generated parts of the manual again
	$(BIN)/python -m scripts.reference

wheel: $(VENV)/.has-dev redis ## Try the wheel outside the checkout; WITH='--extras --python P' for more
	$(BIN)/python -m scripts.check_wheel $(WITH)

chaos: $(VENV)/.has-dev redis ## SEED=n chooses another run, and LONG=1 the long form
	$(BIN)/python -m benchmarks.chaos --seed $(or $(SEED),1) $(if $(LONG),--long)

conformance: $(VENV)/.has-dev redis ## Against real model servers; needs micromamba. SERVER=ollama runs one
	$(BIN)/pytest conformance --verbose -k '$(SERVER)'

bench: $(VENV)/.has-dev $(VENV)/.has-bench .tools/curator/.installed redis
	$(BIN)/python -m benchmarks

# Its dependencies clash with ours.
.tools/curator/.installed: | $(VENV)/.has-bench
	$(BIN)/python -m venv $(@D)
	$(@D)/bin/pip install --quiet bespokelabs-curator==0.1.31
	@touch $@

upgrade: NEWEST := .tools/newest
upgrade: ## Try the newest version of every dependency and, if all checks pass, pin those
	rm -rf $(NEWEST)
	$(MAKE) VENV=$(NEWEST) CONSTRAINTS=/dev/null $(NEWEST)/.has-bench lint test
	sh scripts/freeze.sh $(NEWEST) > constraints.txt

redis:
	@sh scripts/install_redis.sh

clean:
	rm -rf $(VENV) .tools dist

EXTRAS_local := local
EXTRAS_report := report
EXTRAS_dev := local,report,server,s3,mcp,otel,parquet,sql,dev
EXTRAS_bench := bench

$(VENV)/.has-%: pyproject.toml constraints.txt
	@sh scripts/install_python.sh $(VENV) '.[$(EXTRAS_$*)]' $(CONSTRAINTS)
	@touch $@
