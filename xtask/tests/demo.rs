//! The demo tells its story, and the sandbox leaves nothing behind however it ends. These need root or sudo.
#![cfg(test)]

use std::fs;
use std::io::{BufRead, BufReader};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use nix::sys::signal::{Signal, killpg};
use nix::unistd::{Pid, geteuid};

const XTASK: &str = env!("CARGO_BIN_EXE_xtask");

#[test]
fn the_demo_tells_its_story() {
    let output = Command::new(XTASK).arg("demo").output().unwrap();
    let story = String::from_utf8_lossy(&output.stdout);
    assert!(output.status.success(), "{story}{}", String::from_utf8_lossy(&output.stderr));
    for line in [
        "operator-0 holds operator-lock---shops",
        "operator-1 holds operator-lock---banks",
        "20 of 25 pods",
        "Plan: 0 to create, 1 to change, 1 to delete.",
    ] {
        assert!(story.contains(line), "no {line:?} in {story}");
    }
}

#[test]
fn a_kept_demo_offers_a_shell_and_goes_at_ctrl_c() {
    let mut demo = Job::start(Command::new(XTASK).args(["demo", "--keep"]));
    let hint = demo.line_with("/operator-1");
    let words: Vec<_> = hint.split_whitespace().collect();
    let ["sudo", "nsenter", "--target", pid, ..] = words[..] else { panic!("an odd hint: {hint}") };
    let cgroup = cgroup_of(pid);

    let shell =
        as_root("nsenter").args(&words[2..]).args(["-c", "kubectl get namespaces -o name"]).output().unwrap();
    assert_eq!(
        String::from_utf8_lossy(&shell.stdout),
        "namespace/bank-north\nnamespace/bank-south\n",
        "{shell:?}"
    );

    demo.interrupt();
    assert_eq!(demo.0.wait().unwrap().code(), Some(130));
    assert_gone(&cgroup);
}

#[test]
fn a_failure_leaves_nothing_behind() {
    let dir = env!("CARGO_TARGET_TMPDIR");
    let script = "mkdir -p /sys/fs/cgroup/a/b && echo 0 > /sys/fs/cgroup/a/b/cgroup.procs || exit 1
        setsid sleep 600 & echo pid $CTRLMESH_SANDBOX_PID; read -r _; exit 3";
    let mut sandbox = as_root(XTASK);
    sandbox.args(["sandbox", "--checkout", dir, "--cache", dir, "--", "/bin/sh", "-c", script]);
    let mut sandbox = Job::start(sandbox.stdin(Stdio::piped()));
    let cgroup = cgroup_of(sandbox.line_with("pid ").trim_start_matches("pid "));
    assert!(cgroup.join("a/b").exists());

    // This closes its standard input.
    assert_eq!(sandbox.0.wait().unwrap().code(), Some(3));
    assert_gone(&cgroup);
}

/// A process group, as a shell would run it. It is interrupted if the test fails.
struct Job(Child);

impl Job {
    fn start(command: &mut Command) -> Self {
        Self(command.process_group(0).stdout(Stdio::piped()).spawn().unwrap())
    }

    fn line_with(&mut self, text: &str) -> String {
        let lines = BufReader::new(self.0.stdout.as_mut().unwrap()).lines().map(Result::unwrap);
        lines.inspect(|line| println!("{line}")).find(|line| line.contains(text)).expect("it ended early")
    }

    fn interrupt(&mut self) {
        if self.0.try_wait().unwrap().is_none() {
            killpg(Pid::from_raw(self.0.id().try_into().unwrap()), Signal::SIGINT).unwrap();
        }
    }
}

impl Drop for Job {
    fn drop(&mut self) {
        self.interrupt();
    }
}

fn as_root(program: &str) -> Command {
    let mut command = Command::new(if geteuid().is_root() { "env" } else { "sudo" });
    command.arg(program);
    command
}

/// The cgroup of a sandbox's pid 1, on the host.
fn cgroup_of(pid: &str) -> PathBuf {
    let memberships = fs::read_to_string(format!("/proc/{pid}/cgroup")).unwrap();
    let cgroup = memberships.lines().find_map(|line| line.strip_prefix("0::/")).unwrap();
    assert!(cgroup.contains("ctrlmesh-sandbox"), "{cgroup}");
    let candidates = ["/sys/fs/cgroup", "/sys/fs/cgroup/unified"].map(|root| Path::new(root).join(cgroup));
    candidates.into_iter().find(|path| path.exists()).unwrap()
}

fn assert_gone(cgroup: &Path) {
    // A cgroup cannot be removed while a process is in it or below it, and the namespaces go with the processes.
    assert!(!cgroup.exists(), "{} is left", cgroup.display());
    assert!(!Path::new("/run/ctrlmesh-sandbox").exists(), "the sandbox wrote to the host's /run");
}
