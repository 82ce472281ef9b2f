//! What the demo shows, and the shell that it offers.

use std::env;
use std::ffi::OsStr;
use std::fmt::Display;
use std::fs::{self, Permissions};
use std::io::{IsTerminal, stdout};
use std::os::unix::fs::PermissionsExt;

use anyhow::{Context, Result};
use ctrlmesh_tests::{Pod, RunCommand, sandbox};

const BOLD: &str = "1";
const CYAN: &str = "36";

pub fn heading(text: &str) {
    println!("\n{}", styled(BOLD, text));
}

pub fn note(text: impl Display) {
    println!("  {text}");
}

/// Shows a program's output.
pub fn quote(output: &str) {
    output.lines().for_each(|line| println!("    {line}"));
}

/// Shows `script` as if typed in `pod`, runs it there, and returns all that it printed.
pub async fn prompt(pod: &Pod, script: &str) -> Result<String> {
    note(format!("{} {script}", styled(CYAN, &format!("{}$", pod.name()))));
    let mut shell = pod.command("sh");
    Ok(shell.current_dir(pod.home()).arg("-c").arg(format!("exec 2>&1; {script}")).outcome().await?.stdout)
}

/// The first word of each of a table's rows.
pub fn first_column(table: &str) -> Vec<&str> {
    table.lines().skip(1).filter_map(|row| row.split_whitespace().next()).collect()
}

/// A command for the host that opens a shell in `pod`'s operator container.
pub fn shell_command(pod: &Pod) -> Result<String> {
    let shell = pod.command("bash");
    let shell = shell.as_std();
    let prompt = format!("PS1={}$ ", pod.name());
    let variables =
        shell.get_envs().map(|(name, value)| [name, value.unwrap_or_default()].join(OsStr::new("=")));
    let words =
        variables.chain([prompt.into(), shell.get_program().into()]).chain(shell.get_args().map(Into::into));
    let line: Vec<_> = words.chain(["--norc".into()]).map(|word| shell_quoted(&word)).collect();

    let script = format!("{}/{}", sandbox::BIN, pod.name());
    let home = shell_quoted(pod.home().as_os_str());
    fs::write(
        &script,
        format!("#!/bin/sh\ncd {home} && exec env -i TERM=\"$TERM\" {} \"$@\"\n", line.join(" ")),
    )?;
    fs::set_permissions(&script, Permissions::from_mode(0o755))?;
    let pid = env::var("CTRLMESH_SANDBOX_PID").context("the sandbox did not say where it is")?;
    Ok(format!("sudo nsenter --target {pid} --mount --pid {script}"))
}

fn shell_quoted(word: &OsStr) -> String {
    format!("'{}'", word.to_string_lossy().replace('\'', r"'\''"))
}

fn styled(style: &str, text: &str) -> String {
    let colour = stdout().is_terminal() && env::var_os("NO_COLOR").is_none();
    if colour { format!("\x1b[{style}m{text}\x1b[0m") } else { text.to_owned() }
}
