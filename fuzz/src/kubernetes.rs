//! Asks Kubernetes' own decoders, which run in the Go program in `reference/`.

use std::cell::RefCell;
use std::io::{BufRead, BufReader, Write};
use std::process::{ChildStdin, ChildStdout, Command, Stdio};

use serde_json::Value;

thread_local! {
    static PIPES: RefCell<(ChildStdin, BufReader<ChildStdout>)> = RefCell::new(start());
}

#[expect(clippy::zombie_processes, reason = "it ends with its input, when this process does")]
fn start() -> (ChildStdin, BufReader<ChildStdout>) {
    let program = std::env::var_os("CTRLMESH_REFERENCE").expect("run this with `cargo xtask fuzz`");
    let mut command = Command::new(program);
    // More threads would only spin between questions.
    let child = command.env("GOMAXPROCS", "1").stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    (child.stdin.unwrap(), BufReader::new(child.stdout.unwrap()))
}

/// What Kubernetes makes of `input`, or `None` if it refuses that.
pub fn ask(question: &str, input: &[u8]) -> Option<Value> {
    PIPES.with_borrow_mut(|(questions, answers)| {
        questions.write_all(&[format!("{question} {}\n", input.len()).as_bytes(), input].concat()).unwrap();
        let mut line = String::new();
        assert!(answers.read_line(&mut line).unwrap() > 0, "the reference has ended");
        // Go nests deeper than serde does.
        serde_json::from_str(&line).ok().filter(|answer: &Value| !answer.is_null())
    })
}
