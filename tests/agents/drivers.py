"""How to set up and run each agent, and how its model asks for a command or a new file."""

import json
import shutil
import subprocess
from pathlib import Path

MADE_UP_KEY = "made-up-key"


class Driver:
    """One installed agent with a fresh home and project. Its PATH leads to Node and the system, but not to factbus."""

    def __init__(self, scratch, folder):
        self.folder, self.home, self.project = folder, folder / "home", folder / "project"
        self.modules = scratch / "node_modules"
        self.settings = self.home / self.settings_file
        self.settings.parent.mkdir(parents=True)
        self.project.mkdir()
        self.env = {"HOME": str(self.home), "PATH": f"{Path(shutil.which('node')).parent}:/usr/bin:/bin"}
        subprocess.run(["git", "init", "--quiet"], cwd=self.project, env=self.env, check=True)

    @property
    def installed_version(self):
        return json.loads((self.modules / self.package / "package.json").read_text())["version"]

    def start(self, *arguments, **streams):
        return subprocess.Popen(
            [self.modules / ".bin" / self.program, *arguments], cwd=self.project, env=self.env, **streams
        )

    def ask(self, prompt):
        with (self.folder / "agent.log").open("ab") as log:
            return self.start(*self.arguments, prompt, stdin=subprocess.DEVNULL, stdout=log, stderr=log)


class ClaudeCode(Driver):
    name, program, package, version = "claude-code", "claude", "@anthropic-ai/claude-code", "2.1.358"
    settings_file, provider, model = ".claude/settings.json", "anthropic", "claude-sonnet-4-5"
    arguments = ("--model", model, "--permission-mode", "default", "-p")
    reports_hook_faults = True

    def configure(self, printed, provider_url):
        self.settings.write_text(json.dumps(json.loads(printed) | {"permissions": {"allow": ["Bash", "Write"]}}))
        self.env |= {
            "ANTHROPIC_BASE_URL": provider_url,
            "ANTHROPIC_API_KEY": MADE_UP_KEY,
            "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
            "DISABLE_AUTOUPDATER": "1",
        }

    def shell(self, command):
        return "Bash", {"command": command}

    def write(self, name, text):
        return "Write", {"file_path": str(self.project / name), "content": text}

    def use_mcp(self, name, command, env, printed):
        """`printed` are settings that only observe, so that whatever is stopped is the gate's doing."""
        self.settings.write_text(json.dumps(json.loads(printed) | {"permissions": {"allow": [f"mcp__{name}"]}}))
        servers = {"mcpServers": {name: {"command": command[0], "args": command[1:], "env": env}}}
        self.arguments = ("--mcp-config", json.dumps(servers), *self.arguments)


class Codex(Driver):
    name, program, package, version = "codex", "codex", "@openai/codex", "0.177.3"
    settings_file, provider, model = ".codex/config.toml", "openai", "gpt-5.5"
    arguments = ("exec", "--sandbox", "workspace-write")
    reports_hook_faults = False

    def configure(self, printed, provider_url):
        self.env["MOCK_API_KEY"] = MADE_UP_KEY
        self.settings.write_text(
            f'model = "{self.model}"\nmodel_provider = "mock"\ncheck_for_update_on_startup = false\n'
            f'[model_providers.mock]\nname = "mock"\nbase_url = "{provider_url}/v1"\n'
            f'env_key = "MOCK_API_KEY"\nwire_api = "responses"\n{printed}'
        )
        # What /hooks does when a person trusts them.
        trust = [f'[hooks.state."{it["key"]}"]\ntrusted_hash = "{it["currentHash"]}"\n' for it in self._listed_hooks()]
        self.settings.write_text("\n".join([self.settings.read_text(), *trust]))

    def shell(self, command):
        return "exec_command", {"cmd": command}

    def write(self, name, text):
        return "apply_patch", f"*** Begin Patch\n*** Add File: {name}\n+{text}\n*** End Patch\n"

    def _listed_hooks(self):
        requests = [
            {"id": 1, "method": "initialize", "params": {"clientInfo": {"name": "factbus", "version": "1"}}},
            {"id": 2, "method": "hooks/list", "params": {"cwds": [str(self.project)]}},
        ]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
        with self.start("app-server", text=True, **pipes) as server:
            for request in requests:
                print(json.dumps(request), file=server.stdin, flush=True)
                answer = next(it for it in map(json.loads, server.stdout) if it.get("id") == request["id"])
        return answer["result"]["data"][0]["hooks"]


class Gemini(Driver):
    name, program, package, version = "gemini", "gemini", "@google/gemini-cli", "0.72.0"
    settings_file, provider, model = ".gemini/settings.json", "google", "gemini-2.5-pro"
    arguments = ("-m", model, "--approval-mode", "yolo", "-p")
    reports_hook_faults = True

    def configure(self, printed, provider_url):
        own = {
            "security": {"auth": {"selectedType": "gemini-api-key"}},
            "general": {"enableAutoUpdate": False},
            "privacy": {"usageStatisticsEnabled": False},
        }
        self.settings.write_text(json.dumps(json.loads(printed) | own))
        self.env |= {
            "GEMINI_API_KEY": MADE_UP_KEY,
            "GOOGLE_GEMINI_BASE_URL": provider_url,
            "GEMINI_CLI_TRUST_WORKSPACE": "true",
        }

    def shell(self, command):
        return "run_shell_command", {"command": command}

    def write(self, name, text):
        return "write_file", {"file_path": name, "content": text}


DRIVERS = {driver.name: driver for driver in (ClaudeCode, Codex, Gemini)}
