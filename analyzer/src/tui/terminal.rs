//! Takes the terminal, and gives it back whatever happens: a quit, a panic, a signal or Ctrl-Z.

use std::io::{self, BufWriter, Stdout, stdout};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread;

use crossterm::cursor::Show;
use crossterm::event::{self, DisableMouseCapture, Event, KeyCode, KeyEvent, KeyModifiers};
use crossterm::execute;
use crossterm::style::Print;
use crossterm::terminal::{EnterAlternateScreen, LeaveAlternateScreen, disable_raw_mode, enable_raw_mode};
use libc::{SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGTSTP, c_int};
use ratatui::backend::CrosstermBackend;
use ratatui::{Frame, Terminal};
use signal_hook::iterator::Signals;

/// crossterm's own request also reports every move of the mouse, which would keep an idle view busy.
const CLICKS_AND_DRAGS: &str = "\x1b[?1000h\x1b[?1002h\x1b[?1006h";

pub enum Input {
    Event(io::Result<Event>),
    /// Someone sent SIGTSTP.
    Stop,
    Painted(super::syntax::Block),
}

/// Whether the main loop is at work, and so would be slow to see a Ctrl-C.
static BUSY: AtomicBool = AtomicBool::new(false);

pub struct Screen {
    terminal: Terminal<CrosstermBackend<BufWriter<Stdout>>>,
    inputs: Receiver<Input>,
    sender: Sender<Input>,
}

impl Screen {
    pub fn open() -> io::Result<Self> {
        let mut signals = Signals::new([SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGTSTP])?;
        let report = std::panic::take_hook();
        std::panic::set_hook(Box::new(move |panic| {
            give_back();
            report(panic);
        }));
        let (sender, inputs) = mpsc::channel();
        let (signalled, keys) = (sender.clone(), sender.clone());
        let screen = Self {
            terminal: Terminal::new(CrosstermBackend::new(BufWriter::new(stdout())))?,
            inputs,
            sender,
        };
        take()?;
        thread::Builder::new().spawn(move || {
            signals.forever().for_each(|signal| {
                if signal == SIGTSTP { _ = signalled.send(Input::Stop) } else { die_of(signal) }
            })
        })?;
        thread::Builder::new().spawn(move || {
            loop {
                let event = event::read();
                let is_ctrl_c = matches!(event, Ok(Event::Key(key)) if key == KeyEvent::new(KeyCode::Char('c'), KeyModifiers::CONTROL));
                if is_ctrl_c && BUSY.load(Ordering::Relaxed) {
                    die_of(SIGINT);
                }
                let has_failed = event.is_err();
                if keys.send(Input::Event(event)).is_err() || has_failed {
                    break;
                }
            }
        })?;
        Ok(screen)
    }

    /// A way for other threads to wake the main loop.
    pub fn sender(&self) -> Sender<Input> {
        self.sender.clone()
    }

    pub fn draw(&mut self, draw: impl FnOnce(&mut Frame)) -> io::Result<()> {
        self.terminal.draw(draw).map(drop)
    }

    /// Sleeps until there is input, then returns what is waiting.
    pub fn inputs(&self) -> Vec<Input> {
        BUSY.store(false, Ordering::Relaxed);
        let inputs = self.inputs.recv().into_iter().chain(self.inputs.try_iter().take(256)).collect();
        BUSY.store(true, Ordering::Relaxed);
        inputs
    }

    /// Stops the whole job, as Ctrl-Z does in an ordinary terminal, and carries on when it is resumed.
    /// Where no shell could resume it, the kernel ignores the signal.
    pub fn suspend(&mut self) -> io::Result<()> {
        give_back();
        // SAFETY: a zeroed `sigaction` asks for the default, and the one put back is the kernel's own answer.
        unsafe {
            let (default, mut ours): (libc::sigaction, libc::sigaction) = std::mem::zeroed();
            libc::sigaction(SIGTSTP, &default, &mut ours);
            libc::kill(0, SIGTSTP);
            libc::sigaction(SIGTSTP, &ours, std::ptr::null_mut());
        }
        take()?;
        let size = self.terminal.size()?;
        self.terminal.resize(size.into())
    }
}

/// Lets a signal end the process, with the terminal in order and nothing drawn after that.
fn die_of(signal: c_int) {
    let _screen = stdout().lock();
    give_back();
    let _ = signal_hook::low_level::emulate_default_handler(signal);
}

impl Drop for Screen {
    fn drop(&mut self) {
        give_back();
    }
}

fn take() -> io::Result<()> {
    enable_raw_mode()?;
    execute!(stdout(), EnterAlternateScreen, Print(CLICKS_AND_DRAGS))
}

/// There is nothing more to do if this fails: the terminal is gone.
fn give_back() {
    if crossterm::terminal::is_raw_mode_enabled().unwrap_or(true) {
        let _ = execute!(stdout(), DisableMouseCapture, LeaveAlternateScreen, Show);
        let _ = disable_raw_mode();
    }
}
