# Every target does its own set-up. `make build` leaves the commands in .venv/bin.

VENV := .venv
BIN := $(VENV)/bin
LIB := $(VENV)/lib/iree-collectives
OUT := target/release
# One profile and one feature set everywhere, so that IREE's runtime is compiled only once.
CARGO_FLAGS := --release --workspace --no-default-features

.PHONY: build demo test test-gcl lint bench dist gcl soak property clean

$(VENV)/ready: requirements.txt
	tools/system-packages
	python3 -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --disable-pip-version-check -r requirements.txt
	touch $@

build: $(VENV)/ready
	@tools/system-packages
	cargo build --locked $(CARGO_FLAGS)
	@# eerie-sys changes its own inputs as it builds, and would be rebuilt every time.
	@touch $(OUT)/build/eerie-sys-*/output
	@install -C -D -t $(BIN) $(OUT)/run_rank $(OUT)/iree-collectives-compile
	@install -C -D -t $(LIB) $(OUT)/libiree_collectives_plugin.so $(OUT)/libiree_collectives_mpi.so
