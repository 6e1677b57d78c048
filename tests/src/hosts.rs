//! Two hosts on this machine: network, UTS and mount namespaces joined by a virtual link.
//!
//! Each lives only as long as a sleeping process of the sandbox, so nothing is left behind.

use crate::sandbox::{Sandbox, wait_for};
use std::{
    ffi::OsStr,
    fs,
    os::unix::fs::PermissionsExt,
    process::{Child, Command, Stdio},
    time::Duration,
};

const ADDRESSES: [&str; 2] = ["10.77.0.1", "10.77.0.2"];
const LINK: &str = "link0";
/// `mpirun` reaches its daemons over a second link, since without one it would wait for them for ever.
const LAUNCHER_LINK: &str = "link1";
/// Longer than any test or benchmark.
const LIFETIME_SECONDS: &str = "1800";

pub struct TwoHosts<'a> {
    sandbox: &'a Sandbox,
    holders: [Child; 2],
}

impl<'a> TwoHosts<'a> {
    /// `None`, with a note, without the privilege to make namespaces.
    pub fn new(sandbox: &'a Sandbox) -> Option<Self> {
        let unshare = || {
            let mut command = sandbox.command("unshare");
            command
                .args(["--net", "--uts", "--mount"])
                .stdin(Stdio::null())
                .stdout(Stdio::null())
                .stderr(Stdio::null());
            command
        };
        let make_link = format!("ip link add {LINK} type veth");
        if !unshare().args(["sh", "-c", &make_link]).status().is_ok_and(|status| status.success()) {
            // Written directly, because the test harness hides what a passing test prints.
            let _ = std::io::Write::write_all(
                &mut std::io::stderr(),
                b"skipped: making hosts needs the privilege to create namespaces\n",
            );
            return None;
        }
        let hosts =
            Self { sandbox, holders: [(); 2].map(|()| unshare().args(["sleep", LIFETIME_SECONDS]).spawn().unwrap()) };
        let [first, second] = hosts.holders.each_ref().map(Child::id);
        let is_ready = |pid| fs::read_to_string(format!("/proc/{pid}/comm")).is_ok_and(|name| name == "sleep\n");
        wait_for(Duration::from_secs(10), || (is_ready(first) && is_ready(second)).then_some(()))
            .expect("the namespaces are made");

        for (link, network) in [(LINK, "10.77.0"), (LAUNCHER_LINK, "10.77.1")] {
            hosts.shell(0, &format!("ip link add {link} type veth peer name {link} netns {second}"));
            for host in 0..2 {
                hosts.shell(
                    host,
                    &format!("ip address add {network}.{}/24 dev {link} && ip link set {link} up", host + 1),
                );
            }
        }
        (0..2).for_each(|host| drop(hosts.shell(host, &format!("hostname host{host} && ip link set lo up"))));
        // Stands in for ssh.
        sandbox.write(
            "../agent",
            format!("#!/bin/sh\nshift\nexec nsenter --target {second} --net --uts --mount sh -c \"$*\"\n"),
        );
        fs::set_permissions(sandbox.path("../agent"), fs::Permissions::from_mode(0o755)).unwrap();
        Some(hosts)
    }

    fn enter(&self, host: usize) -> Command {
        let mut command = self.sandbox.command("nsenter");
        command.args(["--target", &self.holders[host].id().to_string(), "--net", "--uts", "--mount", "--wd"]);
        command
    }

    #[track_caller]
    pub fn shell(&self, host: usize, script: &str) -> String {
        let output = self.enter(host).args(["sh", "-c", script]).output().unwrap();
        assert!(output.status.success(), "{script}: {}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    }

    /// `program` under `mpirun`, with this many processes on each host.
    pub fn launch(&self, processes: [usize; 2], program: impl AsRef<OsStr>) -> Command {
        let mut command = self.enter(0);
        command.envs([
            ("OMPI_MCA_btl", "self,vader,tcp"),
            ("OMPI_MCA_btl_tcp_if_include", LINK),
            ("OMPI_MCA_oob_tcp_if_include", LAUNCHER_LINK),
        ]);
        command.env("OMPI_MCA_plm_rsh_agent", self.sandbox.path("../agent"));
        command.args(["mpirun", "--bind-to", "none", "--timeout", &self.sandbox.limit.as_secs().to_string()]);
        command
            .args(["--host", &format!("{}:{},{}:{}", ADDRESSES[0], processes[0], ADDRESSES[1], processes[1])])
            .arg(program);
        command
    }

    /// What the second host has received over the link so far.
    pub fn bytes_received(&self) -> u64 {
        let table = self.shell(1, "cat /proc/net/dev");
        table.split_once(&format!("{LINK}:")).and_then(|(_, row)| row.split_whitespace().next()?.parse().ok()).unwrap()
    }

    /// Drops every packet from now on, without telling either end.
    pub fn cut_link(&self) {
        for (host, other) in [(0, ADDRESSES[1]), (1, ADDRESSES[0])] {
            self.shell(
                host,
                &format!("ip neighbour replace {other} lladdr 02:00:00:00:00:99 dev {LINK} nud permanent"),
            );
        }
    }
}

impl Drop for TwoHosts<'_> {
    fn drop(&mut self) {
        for holder in &mut self.holders {
            let _ = holder.kill().and_then(|()| holder.wait());
        }
    }
}
