//! Code objects and executables. Their kernels and variables are in `records`.

use crate::table::words::*;

const FROM_A_FILE: &str = "hrr does not record a code object that HSA reads from a file descriptor";

calls! {
    hsa_code_object_reader_create_from_memory(image: Image, size: ImageSize, code: Out<Module>);
    hsa_code_object_reader_destroy(code: Module) => [destroys(code)];
    hsa_code_object_deserialize(image: Image, size: ImageSize, options: Text, code: Out<Module>);
    hsa_code_object_destroy(code: Module) => [destroys(code)];

    hsa_executable_create(profile: Uint, state: Uint, options: Text, executable: Out<Module>);
    hsa_executable_create_alt(profile: Uint, rounding: Uint, options: Text, executable: Out<Module>);
    hsa_executable_destroy(executable: Module) => [destroys(executable)];
    hsa_executable_load_code_object(executable: Module, agent: AgentId, code: Module, options: Text)
        => [same_code(executable, code)];
    hsa_executable_load_agent_code_object(executable: Module, agent: AgentId, code: Module, options: Text,
        loaded: Dropped)
        => [same_code(executable, code)];
    hsa_executable_load_program_code_object(executable: Module, code: Module, options: Text, loaded: Dropped)
        => [same_code(executable, code)];
    hsa_executable_freeze(executable: Module, options: Text) => [freezes(executable)];

    hsa_executable_global_variable_define(executable: Module, name: Text, ptr: Addr);
    hsa_executable_agent_global_variable_define(executable: Module, agent: AgentId, name: Text, ptr: Addr);
    hsa_executable_readonly_variable_define(executable: Module, agent: AgentId, name: Text, ptr: Addr);
}

// The finalizer works on the host alone. What it makes is recorded when it is loaded.
queries! { QUERIES -> Status:
    hsa_code_object_get_info hsa_code_object_get_symbol hsa_code_object_get_symbol_from_name
    hsa_code_object_iterate_symbols hsa_code_object_serialize hsa_code_symbol_get_info
    hsa_executable_get_info hsa_executable_validate hsa_executable_validate_alt
    hsa_executable_get_symbol hsa_executable_get_symbol_by_name hsa_executable_symbol_get_info
    hsa_executable_iterate_symbols hsa_executable_iterate_agent_symbols
    hsa_executable_iterate_program_symbols
    hsa_ext_program_create hsa_ext_program_destroy hsa_ext_program_add_module hsa_ext_program_finalize
    hsa_ext_program_get_info hsa_ext_program_iterate_modules
}

refused! { FROM_A_FILE: hsa_code_object_reader_create_from_file; }
