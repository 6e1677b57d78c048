# Every target does its own set-up. `make build` leaves the commands in .venv/bin.

VENV := .venv
BIN := $(VENV)/bin
PIP := $(BIN)/python -m pip --quiet --disable-pip-version-check
OUT := target/release
# One profile and one feature set everywhere, so that IREE's runtime is compiled only once.
CARGO_FLAGS := --locked --release --workspace --no-default-features
export CARGO_TARGET_DIR := target

SHIPPED := $(addprefix $(OUT)/,run_rank iree-collectives-compile \
	libiree_collectives_mpi.so libiree_collectives_plugin.so libiree_collectives_python.so) \
	$(shell find python/iree_collectives -name '*.py*' ! -name '*.pyc') pyproject.toml

MPIRUN := OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1 \
	mpirun --oversubscribe --mca btl self,vader --mca oob_tcp_if_include lo

.PHONY: build binaries demo test test-gcl gcl lint bench dist soak property clean
.NOTPARALLEL:

build: $(VENV)/ready binaries
	@$(MAKE) --silent $(VENV)/installed

$(VENV)/ready: requirements.txt
	@tools/system-packages
	python3 -m venv $(VENV)
	$(PIP) install -r requirements.txt
	@touch $@

binaries:
	@tools/system-packages
	cargo build $(CARGO_FLAGS)
	@# eerie-sys changes its own inputs as it builds, and would be rebuilt every time.
	@find $(OUT)/build/eerie-sys-* -maxdepth 1 -name output ! -exec test -e {}.settled \; \
		-exec touch {} {}.settled \;

# The checkout runs what users get: the wheel.
$(VENV)/installed: $(SHIPPED)
	rm -rf target/wheel
	$(BIN)/python -m hatchling build --target wheel --directory target/wheel >/dev/null
	$(PIP) install --no-deps --force-reinstall target/wheel/*.whl
	touch $@

dist: build
	rm -rf dist
	$(BIN)/python -m hatchling build --target wheel --directory dist

clean:
	rm -rf target dist $(VENV)
