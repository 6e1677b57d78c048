//! Tests of the installed commands, with the stock compiler, a real `mpirun` and real files.
//! `make test` installs the commands first.

mod conformance;
mod property;
