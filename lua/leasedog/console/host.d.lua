---@meta leasedog.console.host
-- What core/cli/console gives to the console. This file only describes it.

---@class leasedog.console.Host
---@field size fun(): integer, integer the terminal's columns and rows
---@field is_terminal fun(descriptor: integer): boolean
---@field read_single_keys fun(is_on: boolean)
---@field read_input fun(): string? what standard input has; nil at its end
---@field printable fun(bytes: string): string with control bytes and broken UTF-8 as \xNN
---@field fit fun(printable: string, columns: number): string, integer what fits, and its width
---@field json_string fun(bytes: string): string, boolean the string, and whether it is exact
---@field catch_signals fun()
---@field wait fun(events_fd?: integer, wants_input: boolean, timeout_ms?: number): string
---@field interruptible fun(body: function, ...): boolean, ... as pcall, and Ctrl-C raises
---@field is_interrupted fun(): boolean
---@field clear_interrupt fun(): boolean false if the signal was one to end the program
---@field open_editor fun(history_path?: string)
---@field read_line fun(prompt: string, fd: integer, collect: function, on_tab: function): string?
---@field drop_input fun(): boolean whether anything had been pasted or typed ahead
---@field remember fun(line: string, history_path?: string)
---@field start_guard fun(): string what to put before a quoted shell command
---@field guard_engine fun(handle: any)
---@field check_locks fun(): number how many requests were refused so far; it also notices a loss
---@field confirm_locks fun(): boolean asks Redis about each lock; whether any is held
---@field has_lost_lock fun(): boolean if so, the script is interrupted for good
---@field has_shell_commands fun(): boolean whether any that began under a lock still runs
---@field stop_guard fun() ends those commands if the script was interrupted
---@field find_enclosing_runs fun(prefix: string?, name: string): integer[], string pids, and host
---@field run_on_fleet fun(handle: any, action: string, ...): string, string outcome and detail
---@field retire_job fun(handle: any, name: string): string, string outcome and detail
---@field simulate_policy fun(file: string, as_json?: boolean, ...: string): string, string as above
local host = {}

return host
