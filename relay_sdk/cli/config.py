"""Finding and loading a node's config file."""

import os
import sys
import traceback
import types
from pathlib import Path

from relay_sdk.fleet import ConfigurationError, DefinitionError, NodeDefinition

FILE_NAME = "agent-relay.py"
_ROOT_MARKERS = (FILE_NAME, ".git", "pyproject.toml", "package.json", "Cargo.toml", "go.mod", ".agentworkforce/relay")
_MODULE = "agent_relay_config"


def project_root() -> Path:
    if chosen := os.environ.get("AGENT_RELAY_PROJECT"):
        return Path(chosen).resolve()
    here = Path.cwd()
    return next((folder for folder in (here, *here.parents) if any((folder / m).exists() for m in _ROOT_MARKERS)), here)


def locate(given: Path | None) -> Path:
    path = (given or project_root() / FILE_NAME).resolve()
    if path.is_dir():
        raise ConfigurationError(
            f"{path} is a folder, not a config file. Docker makes one if a mounted file is missing."
        )
    if not path.is_file():
        remedy = "" if given else " Create it, or name another file with --config."
        raise ConfigurationError(f"There is no config file at {path}.{remedy}")
    return path


def load(path: Path) -> NodeDefinition:
    """Run the file and take its `node`. Its folder goes on the import path, as a script's does."""
    module = sys.modules[_MODULE] = types.ModuleType(_MODULE)
    module.__file__ = str(path)
    sys.path.insert(0, str(path.parent))
    try:
        source = path.read_bytes()
        if b"\0" in source:
            raise ValueError("Python cannot read this file. Save it as UTF-8.")
        exec(compile(source, path, "exec"), module.__dict__)
    except (Exception, SystemExit) as error:
        raise ConfigurationError(_describe(path, error)) from None
    node = getattr(module, "node", None)
    if not isinstance(node, NodeDefinition):
        others = [name for name, value in vars(module).items() if isinstance(value, NodeDefinition)]
        hint = f" It has a definition named {others[0]!r}: rename that." if others else ""
        raise ConfigurationError(f"{path} must set `node = define_node(...)`.{hint}")
    return node


def _describe(config: Path, error: BaseException) -> str:
    """The last place in the user's own code, and what went wrong there."""
    if isinstance(error, SyntaxError):
        line = f":{error.lineno}" if error.lineno else ""
        return f"{error.filename or config}{line}: {type(error).__name__}: {error.msg}"
    own = [
        f"{frame.filename}:{frame.lineno}"
        for frame in traceback.extract_tb(error.__traceback__)
        if Path(frame.filename).is_relative_to(config.parent)
        and not {"site-packages", "relay_sdk"} & set(Path(frame.filename).relative_to(config.parent).parts)
    ]
    kind = "" if isinstance(error, DefinitionError) else f"{type(error).__name__}: "
    return f"{own[-1] if own else config}: {kind}{error}"
