//! Terms in, terms out. `EXLA.NIF` lists these functions, and says which scheduler each uses.

mod background;
mod binary;
mod buffer;
mod client;
mod digest;
mod direct;
mod dry_run;
mod exception;
mod executable;
mod feed;
mod halt;
mod handle;
mod library;
mod message;
mod pointer;
mod run;
mod system;
mod terms;
mod transfer;

fn load(env: rustler::Env, _info: rustler::Term) -> bool {
    halt::listen(env);
    true
}

rustler::init!("exla_nif", load = load);
