//! A folder to build, record and analyze in, and ways to ask about the result.

mod folded;

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Output, Stdio};
use std::sync::RwLock;
use std::time::{Duration, Instant};

pub use folded::Folded;
use tempfile::TempDir;

const NOBODY: u32 = 65534;
pub const PARTIAL: &str = ";<partial call paths>;";

/// Ends the test, saying why, unless the condition holds.
macro_rules! skip_unless {
    ($condition:expr, $($why:tt)*) => {
        if !$condition {
            return crate::support::say_skipped(&format!($($why)*));
        }
    };
}

/// Ends the test, saying why, unless these programs are installed.
macro_rules! needs {
    ($($program:expr),*) => {
        $(skip_unless!(crate::support::installed($program), "{} is not installed", $program);)*
    };
}

/// A [`Lab`] with a C compiler, or else the end of the test.
macro_rules! plain_lab {
    () => {{
        needs!("cc");
        crate::support::Lab::new()
    }};
}

/// A [`Lab`] in which perf events work too, or else the end of the test.
macro_rules! lab {
    () => {{
        let lab = plain_lab!();
        skip_unless!(lab.can_record(), "this user may not open perf events");
        lab
    }};
}

/// A test for each row, which calls `$check` with the row's arguments.
macro_rules! cases {
    ($check:ident: $($name:ident($($argument:expr),*);)*) => {
        $(#[test]
        fn $name() {
            $check($($argument),*);
        })*
    };
}

/// Goes past the test harness, which shows only the output of tests that fail.
pub fn say_skipped(why: &str) {
    let _ =
        writeln!(std::io::stderr(), "SKIPPED {}: {why}", std::thread::current().name().unwrap_or_default());
}

pub fn installed(program: &str) -> bool {
    std::env::split_paths(&std::env::var_os("PATH").unwrap_or_default())
        .any(|folder| folder.join(program).exists())
}

pub fn is_root() -> bool {
    // SAFETY: it takes no arguments and cannot fail.
    unsafe { libc::geteuid() == 0 }
}

pub fn signal(pid: i32, signal: i32) {
    // SAFETY: it touches no memory.
    assert_eq!(unsafe { libc::kill(pid, signal) }, 0);
}

/// Waits until `probe` gives something. The limit only keeps a failure from hanging.
pub fn eventually<T>(what: &str, mut probe: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(found) = probe() {
            return found;
        }
        assert!(start.elapsed() < Duration::from_secs(60), "never saw {what}");
        std::thread::sleep(Duration::from_millis(20));
    }
}

#[track_caller]
pub fn assert_near(got: f64, expected: f64, within: f64) {
    assert!((got - expected).abs() <= within, "got {got}, expected {expected} ± {within}");
}

pub fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into_owned()
}

pub fn sample(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("samples").join(name)
}

/// Programs that only tests use.
fn test_program(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/programs").join(name)
}

/// A child forked while another thread writes a program would keep that program from being run.
static WRITING_PROGRAMS: RwLock<()> = RwLock::new(());

pub fn spawn(command: &mut Command) -> Child {
    let _no_writer = WRITING_PROGRAMS.read().unwrap();
    command.spawn().unwrap_or_else(|error| panic!("{command:?}: {error}"))
}

pub struct Lab {
    folder: TempDir,
    unprivileged: bool,
}

impl Lab {
    pub fn new() -> Self {
        let lab = Self { folder: TempDir::new().unwrap(), unprivileged: false };
        fs::set_permissions(lab.path("."), fs::Permissions::from_mode(0o777)).unwrap();
        fs::create_dir(lab.path("bin")).unwrap();
        let _only_writer = WRITING_PROGRAMS.write().unwrap();
        for (name, built) in
            [("bin/rec", env!("CARGO_BIN_EXE_rec")), ("bin/analyze", env!("CARGO_BIN_EXE_analyze"))]
        {
            fs::hard_link(built, lab.path(name))
                .or_else(|_| fs::copy(built, lab.path(name)).map(drop))
                .unwrap();
        }
        lab
    }

    /// From now on, root runs commands as nobody.
    pub fn drop_privileges(&mut self) {
        self.unprivileged = is_root();
    }

    pub fn can_record(&self) -> bool {
        let said = text(&self.try_run("rec --sampler perf --store-size 0 -o /dev/null -- true").stderr);
        !said.contains("not permitted") && !said.contains("no perf events")
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// A shell command in the lab, with the lab as its home.
    pub fn shell(&self, script: &str) -> Command {
        let mut command = Command::new("sh");
        let path = format!("{}:{}", self.path("bin").display(), std::env::var("PATH").unwrap());
        command.args(["-ec", script]).current_dir(self.path(".")).stdin(Stdio::null());
        command.env("PATH", path).env("XDG_CACHE_HOME", self.path("cache")).env("LANG", "C.UTF-8");
        command.env_remove("SUDO_UID").env_remove("DEBUGINFOD_URLS").env_remove("CALLGROVE_STORE_SIZE");
        if self.unprivileged {
            command.uid(NOBODY).gid(NOBODY);
        }
        command
    }

    pub fn try_run(&self, script: &str) -> Output {
        let output = spawn(self.shell(script).stdout(Stdio::piped()).stderr(Stdio::piped()))
            .wait_with_output()
            .unwrap();
        assert!(!text(&output.stderr).contains("panicked at"), "{script}: {}", text(&output.stderr));
        output
    }

    /// Runs a script that must succeed, and returns its stdout.
    #[track_caller]
    pub fn run(&self, script: &str) -> String {
        let output = self.try_run(script);
        assert!(output.status.success(), "{script}: {}: {}", output.status, text(&output.stderr));
        text(&output.stdout)
    }

    /// Runs a script that must fail with this status, and returns its stderr.
    #[track_caller]
    pub fn fails(&self, status: i32, script: &str) -> String {
        let output = self.try_run(script);
        assert_eq!(output.status.code(), Some(status), "{script}: {}", text(&output.stderr));
        text(&output.stderr)
    }

    /// Builds a sample as `app`, optimised and with no frame pointers.
    pub fn build(&self, name: &str) {
        self.build_with("cc", name, "-o app");
    }

    pub fn build_with(&self, compiler: &str, name: &str, flags: &str) {
        for file in ["spend.h", name] {
            fs::copy(sample(file), self.path(file)).unwrap();
        }
        self.run(&format!(
            "{compiler} -O2 -g -pthread -fomit-frame-pointer -fno-optimize-sibling-calls {name} {flags}"
        ));
    }

    /// Copies a file of `tests/programs/` into the lab.
    pub fn add(&self, name: &str) {
        fs::copy(sample("spend.h"), self.path("spend.h")).unwrap();
        fs::copy(test_program(name), self.path(name)).unwrap();
    }

    /// Builds a file of `tests/programs/`: optimised, with no frame pointers, and as `app`, unless `flags` differ.
    #[track_caller]
    pub fn compile(&self, compiler: &str, name: &str, flags: &str) {
        self.add(name);
        let output = if flags.contains("-o ") { "" } else { "-o app" };
        self.run(&format!(
            "{compiler} -O2 -pthread -fomit-frame-pointer -fno-optimize-sibling-calls {name} {flags} {output}"
        ));
    }

    /// Whether a script succeeds, which tells what the tools here can do.
    pub fn can(&self, script: &str) -> bool {
        self.try_run(script).status.success()
    }

    /// What `analyze` warns of.
    pub fn warnings(&self, options: &str) -> String {
        text(&self.try_run(&format!("analyze --folded {options}")).stderr)
    }

    /// Records a command for longer and longer, given in milliseconds as its last argument, until nearly all
    /// the time in `function` has complete stacks. That takes reads of a running thread, which a busy machine
    /// makes rare. No attempt may give the function another path than `path`.
    #[track_caller]
    pub fn profile_until_complete(&self, command: &str, function: &str, path: &str) -> Folded {
        let mut attempts = [300, 1000, 4000].into_iter().peekable();
        loop {
            let profile = self.profile(&format!("{command} {}", attempts.next().unwrap()));
            profile.assert_true_or_partial(function, path);
            if profile.is_complete(function) || attempts.peek().is_none() {
                profile.assert_path(function, path);
                return profile;
            }
        }
    }

    /// Records a command to `out.trace`, and returns its profile.
    pub fn profile(&self, command: &str) -> Folded {
        self.run(&format!("rec -- {command}"));
        self.folded("")
    }

    pub fn folded(&self, options: &str) -> Folded {
        Folded::parse(&self.run(&format!("analyze --folded {options}")))
    }

    pub fn summary(&self) -> serde_json::Value {
        serde_json::from_str(&self.run("analyze --summary --json")).unwrap()
    }

    /// Starts a script that runs `obey.c`, in a process group of its own.
    pub fn start(&self, script: &str) -> Running {
        let pipe = Stdio::piped;
        Running(spawn(self.shell(script).stdin(pipe()).stdout(pipe()).stderr(pipe()).process_group(0)))
    }
}

/// A recording of `obey.c`.
pub struct Running(pub Child);

impl Running {
    pub fn pid(&self) -> i32 {
        self.0.id() as i32
    }

    /// Returns once the program has spent the time.
    pub fn spend(&mut self, milliseconds: u32) {
        writeln!(self.0.stdin.as_mut().unwrap(), "{milliseconds}").unwrap();
        let mut answer = String::new();
        BufReader::new(self.0.stdout.as_mut().unwrap()).read_line(&mut answer).unwrap();
        assert_eq!(answer, format!("{milliseconds}\n"));
    }

    /// Ends the program's input, and waits for everything that holds the pipes.
    pub fn finish(self) -> Output {
        self.0.wait_with_output().unwrap()
    }
}
