import { constants } from "node:os";

const LOAD_WORD = 0x20;
const AND = 0x54;
const JUMP_IF_EQUAL = 0x15;
const JUMP_IF_GREATER = 0x25;
const JUMP_IF_AT_LEAST = 0x35;
const RETURN = 0x06;
const SECCOMP_DATA_OFFSET = { syscall: 0, architecture: 4 };
const SECCOMP_RET_ALLOW = 0x7fff0000;
const SECCOMP_RET_ERRNO = 0x50000;
const X32_SYSCALL_BIT = 0x40000000;

/** The number of `add_key` by AUDIT_ARCH value. `request_key` and `keyctl` have the next two numbers. */
const ADD_KEY_SYSCALLS = [
  { architecture: 0xc000003e, addKey: 248 }, // x86-64 and x32
  { architecture: 0x40000003, addKey: 286 }, // i386
  { architecture: 0xc00000b7, addKey: 217 }, // AArch64
  { architecture: 0x40000028, addKey: 309 }, // Arm
];

type Instruction = [opcode: number, skipIfTrue: number, skipIfFalse: number, operand: number];

/**
 * Returns a classic BPF program for bubblewrap's `--seccomp` that fails the keyring system calls with ENOSYS. No
 * namespace isolates the session keyring, which holds the user's Kerberos tickets and other keys.
 */
export function createSeccompFilter(): Buffer {
  const instructions = ADD_KEY_SYSCALLS.flatMap(({ architecture, addKey }): Instruction[] => [
    [LOAD_WORD, 0, 0, SECCOMP_DATA_OFFSET.architecture],
    [JUMP_IF_EQUAL, 0, 5, architecture],
    [LOAD_WORD, 0, 0, SECCOMP_DATA_OFFSET.syscall],
    [AND, 0, 0, ~X32_SYSCALL_BIT >>> 0],
    [JUMP_IF_AT_LEAST, 0, 2, addKey],
    [JUMP_IF_GREATER, 1, 0, addKey + 2],
    [RETURN, 0, 0, SECCOMP_RET_ERRNO | constants.errno.ENOSYS],
  ]);
  instructions.push([RETURN, 0, 0, SECCOMP_RET_ALLOW]);
  const program = Buffer.alloc(instructions.length * 8);
  for (const [index, [opcode, skipIfTrue, skipIfFalse, operand]] of instructions.entries()) {
    program.writeUInt16LE(opcode, index * 8);
    program.set([skipIfTrue, skipIfFalse], index * 8 + 2);
    program.writeUInt32LE(operand, index * 8 + 4);
  }
  return program;
}
