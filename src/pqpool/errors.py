"""A class for each SQLSTATE, named after PostgreSQL's condition name, under its PEP 249 class."""

from pqpool._exceptions import BY_SQLSTATE as _BY_SQLSTATE
from pqpool._exceptions import CommitUnknown as CommitUnknown
from pqpool._exceptions import ConnectError as ConnectError
from pqpool._exceptions import ConnectionLost as ConnectionLost
from pqpool._exceptions import ConninfoError as ConninfoError
from pqpool._exceptions import DatabaseError as DatabaseError
from pqpool._exceptions import DataError as DataError
from pqpool._exceptions import Error as Error
from pqpool._exceptions import IntegrityError as IntegrityError
from pqpool._exceptions import InterfaceError as InterfaceError
from pqpool._exceptions import InternalError as InternalError
from pqpool._exceptions import NotSupportedError as NotSupportedError
from pqpool._exceptions import OperationalError as OperationalError
from pqpool._exceptions import PoolClosed as PoolClosed
from pqpool._exceptions import PoolTimeout as PoolTimeout
from pqpool._exceptions import ProgrammingError as ProgrammingError
from pqpool._exceptions import QueryTimeout as QueryTimeout
from pqpool._exceptions import TransactionAborted as TransactionAborted


def lookup(sqlstate: str) -> type[DatabaseError]:
    """The class for a SQLSTATE. A code with no class of its own gets the PEP 249 class of its family."""
    if sqlstate in _BY_SQLSTATE:
        return _BY_SQLSTATE[sqlstate]
    family = _BY_SQLSTATE.get(sqlstate[:2] + "000")
    return family.__mro__[1] if family else DatabaseError


# fmt: off
class SqlStatementNotYetComplete(DatabaseError): sqlstate = "03000"

class ConnectionException(OperationalError): sqlstate = "08000"
class SqlclientUnableToEstablishSqlconnection(OperationalError): sqlstate = "08001"
class ConnectionDoesNotExist(OperationalError): sqlstate = "08003"
class SqlserverRejectedEstablishmentOfSqlconnection(OperationalError): sqlstate = "08004"
class ConnectionFailure(OperationalError): sqlstate = "08006"
class TransactionResolutionUnknown(OperationalError): sqlstate = "08007"
class ProtocolViolation(OperationalError): sqlstate = "08P01"

class TriggeredActionException(DatabaseError): sqlstate = "09000"

class FeatureNotSupported(NotSupportedError): sqlstate = "0A000"

class InvalidTransactionInitiation(DatabaseError): sqlstate = "0B000"

class LocatorException(DatabaseError): sqlstate = "0F000"
class InvalidLocatorSpecification(DatabaseError): sqlstate = "0F001"

class InvalidGrantor(DatabaseError): sqlstate = "0L000"
class InvalidGrantOperation(DatabaseError): sqlstate = "0LP01"

class InvalidRoleSpecification(DatabaseError): sqlstate = "0P000"

class DiagnosticsException(DatabaseError): sqlstate = "0Z000"
class StackedDiagnosticsAccessedWithoutActiveHandler(DatabaseError): sqlstate = "0Z002"

class InvalidArgumentForXquery(ProgrammingError): sqlstate = "10608"

class CaseNotFound(ProgrammingError): sqlstate = "20000"

class CardinalityViolation(ProgrammingError): sqlstate = "21000"

class DataException(DataError): sqlstate = "22000"
class StringDataRightTruncation(DataError): sqlstate = "22001"
class NullValueNoIndicatorParameter(DataError): sqlstate = "22002"
class NumericValueOutOfRange(DataError): sqlstate = "22003"
class NullValueNotAllowed(DataError): sqlstate = "22004"
class ErrorInAssignment(DataError): sqlstate = "22005"
class InvalidDatetimeFormat(DataError): sqlstate = "22007"
class DatetimeFieldOverflow(DataError): sqlstate = "22008"
class InvalidTimeZoneDisplacementValue(DataError): sqlstate = "22009"
class EscapeCharacterConflict(DataError): sqlstate = "2200B"
class InvalidUseOfEscapeCharacter(DataError): sqlstate = "2200C"
class InvalidEscapeOctet(DataError): sqlstate = "2200D"
class ZeroLengthCharacterString(DataError): sqlstate = "2200F"
class MostSpecificTypeMismatch(DataError): sqlstate = "2200G"
class SequenceGeneratorLimitExceeded(DataError): sqlstate = "2200H"
class NotAnXmlDocument(DataError): sqlstate = "2200L"
class InvalidXmlDocument(DataError): sqlstate = "2200M"
class InvalidXmlContent(DataError): sqlstate = "2200N"
class InvalidXmlComment(DataError): sqlstate = "2200S"
class InvalidXmlProcessingInstruction(DataError): sqlstate = "2200T"
class InvalidIndicatorParameterValue(DataError): sqlstate = "22010"
class SubstringError(DataError): sqlstate = "22011"
class DivisionByZero(DataError): sqlstate = "22012"
class InvalidPrecedingOrFollowingSize(DataError): sqlstate = "22013"
class InvalidArgumentForNtileFunction(DataError): sqlstate = "22014"
class IntervalFieldOverflow(DataError): sqlstate = "22015"
class InvalidArgumentForNthValueFunction(DataError): sqlstate = "22016"
class InvalidCharacterValueForCast(DataError): sqlstate = "22018"
class InvalidEscapeCharacter(DataError): sqlstate = "22019"
class InvalidRegularExpression(DataError): sqlstate = "2201B"
class InvalidArgumentForLogarithm(DataError): sqlstate = "2201E"
class InvalidArgumentForPowerFunction(DataError): sqlstate = "2201F"
class InvalidArgumentForWidthBucketFunction(DataError): sqlstate = "2201G"
class InvalidRowCountInLimitClause(DataError): sqlstate = "2201W"
class InvalidRowCountInResultOffsetClause(DataError): sqlstate = "2201X"
class CharacterNotInRepertoire(DataError): sqlstate = "22021"
class IndicatorOverflow(DataError): sqlstate = "22022"
class InvalidParameterValue(DataError): sqlstate = "22023"
class UnterminatedCString(DataError): sqlstate = "22024"
class InvalidEscapeSequence(DataError): sqlstate = "22025"
class StringDataLengthMismatch(DataError): sqlstate = "22026"
class TrimError(DataError): sqlstate = "22027"
class ArraySubscriptError(DataError): sqlstate = "2202E"
class InvalidTablesampleRepeat(DataError): sqlstate = "2202G"
class InvalidTablesampleArgument(DataError): sqlstate = "2202H"
class DuplicateJsonObjectKeyValue(DataError): sqlstate = "22030"
class InvalidArgumentForSqlJsonDatetimeFunction(DataError): sqlstate = "22031"
class InvalidJsonText(DataError): sqlstate = "22032"
class InvalidSqlJsonSubscript(DataError): sqlstate = "22033"
class MoreThanOneSqlJsonItem(DataError): sqlstate = "22034"
class NoSqlJsonItem(DataError): sqlstate = "22035"
class NonNumericSqlJsonItem(DataError): sqlstate = "22036"
class NonUniqueKeysInAJsonObject(DataError): sqlstate = "22037"
class SingletonSqlJsonItemRequired(DataError): sqlstate = "22038"
class SqlJsonArrayNotFound(DataError): sqlstate = "22039"
class SqlJsonMemberNotFound(DataError): sqlstate = "2203A"
class SqlJsonNumberNotFound(DataError): sqlstate = "2203B"
class SqlJsonObjectNotFound(DataError): sqlstate = "2203C"
class TooManyJsonArrayElements(DataError): sqlstate = "2203D"
class TooManyJsonObjectMembers(DataError): sqlstate = "2203E"
class SqlJsonScalarRequired(DataError): sqlstate = "2203F"
class SqlJsonItemCannotBeCastToTargetType(DataError): sqlstate = "2203G"
class FloatingPointException(DataError): sqlstate = "22P01"
class InvalidTextRepresentation(DataError): sqlstate = "22P02"
class InvalidBinaryRepresentation(DataError): sqlstate = "22P03"
class BadCopyFileFormat(DataError): sqlstate = "22P04"
class UntranslatableCharacter(DataError): sqlstate = "22P05"
class NonstandardUseOfEscapeCharacter(DataError): sqlstate = "22P06"

class IntegrityConstraintViolation(IntegrityError): sqlstate = "23000"
class RestrictViolation(IntegrityError): sqlstate = "23001"
class NotNullViolation(IntegrityError): sqlstate = "23502"
class ForeignKeyViolation(IntegrityError): sqlstate = "23503"
class UniqueViolation(IntegrityError): sqlstate = "23505"
class CheckViolation(IntegrityError): sqlstate = "23514"
class ExclusionViolation(IntegrityError): sqlstate = "23P01"

class InvalidCursorState(InternalError): sqlstate = "24000"

class InvalidTransactionState(InternalError): sqlstate = "25000"
class ActiveSqlTransaction(InternalError): sqlstate = "25001"
class BranchTransactionAlreadyActive(InternalError): sqlstate = "25002"
class InappropriateAccessModeForBranchTransaction(InternalError): sqlstate = "25003"
class InappropriateIsolationLevelForBranchTransaction(InternalError): sqlstate = "25004"
class NoActiveSqlTransactionForBranchTransaction(InternalError): sqlstate = "25005"
class ReadOnlySqlTransaction(InternalError): sqlstate = "25006"
class SchemaAndDataStatementMixingNotSupported(InternalError): sqlstate = "25007"
class HeldCursorRequiresSameIsolationLevel(InternalError): sqlstate = "25008"
class NoActiveSqlTransaction(InternalError): sqlstate = "25P01"
class InFailedSqlTransaction(InternalError): sqlstate = "25P02"
class IdleInTransactionSessionTimeout(InternalError): sqlstate = "25P03"
class TransactionTimeout(InternalError): sqlstate = "25P04"

class InvalidSqlStatementName(OperationalError): sqlstate = "26000"

class TriggeredDataChangeViolation(OperationalError): sqlstate = "27000"

class InvalidAuthorizationSpecification(OperationalError): sqlstate = "28000"
class InvalidPassword(OperationalError): sqlstate = "28P01"

class DependentPrivilegeDescriptorsStillExist(InternalError): sqlstate = "2B000"
class DependentObjectsStillExist(InternalError): sqlstate = "2BP01"

class InvalidTransactionTermination(InternalError): sqlstate = "2D000"

class SqlRoutineException(InternalError): sqlstate = "2F000"
class ModifyingSqlDataNotPermitted(InternalError): sqlstate = "2F002"
class ProhibitedSqlStatementAttempted(InternalError): sqlstate = "2F003"
class ReadingSqlDataNotPermitted(InternalError): sqlstate = "2F004"
class FunctionExecutedNoReturnStatement(InternalError): sqlstate = "2F005"

class InvalidCursorName(ProgrammingError): sqlstate = "34000"

class ExternalRoutineException(InternalError): sqlstate = "38000"
class ContainingSqlNotPermitted(InternalError): sqlstate = "38001"
class ModifyingSqlDataNotPermittedExternal(InternalError): sqlstate = "38002"
class ProhibitedSqlStatementAttemptedExternal(InternalError): sqlstate = "38003"
class ReadingSqlDataNotPermittedExternal(InternalError): sqlstate = "38004"

class ExternalRoutineInvocationException(InternalError): sqlstate = "39000"
class InvalidSqlstateReturned(InternalError): sqlstate = "39001"
class NullValueNotAllowedExternal(InternalError): sqlstate = "39004"
class TriggerProtocolViolated(InternalError): sqlstate = "39P01"
class SrfProtocolViolated(InternalError): sqlstate = "39P02"
class EventTriggerProtocolViolated(InternalError): sqlstate = "39P03"

class SavepointException(InternalError): sqlstate = "3B000"
class InvalidSavepointSpecification(InternalError): sqlstate = "3B001"

class InvalidCatalogName(ProgrammingError): sqlstate = "3D000"

class InvalidSchemaName(ProgrammingError): sqlstate = "3F000"

class TransactionRollback(OperationalError): sqlstate = "40000"
class SerializationFailure(OperationalError): sqlstate = "40001"
class TransactionIntegrityConstraintViolation(OperationalError): sqlstate = "40002"
class StatementCompletionUnknown(OperationalError): sqlstate = "40003"
class DeadlockDetected(OperationalError): sqlstate = "40P01"

class SyntaxErrorOrAccessRuleViolation(ProgrammingError): sqlstate = "42000"
class InsufficientPrivilege(ProgrammingError): sqlstate = "42501"
class SyntaxError(ProgrammingError): sqlstate = "42601"
class InvalidName(ProgrammingError): sqlstate = "42602"
class InvalidColumnDefinition(ProgrammingError): sqlstate = "42611"
class NameTooLong(ProgrammingError): sqlstate = "42622"
class DuplicateColumn(ProgrammingError): sqlstate = "42701"
class AmbiguousColumn(ProgrammingError): sqlstate = "42702"
class UndefinedColumn(ProgrammingError): sqlstate = "42703"
class UndefinedObject(ProgrammingError): sqlstate = "42704"
class DuplicateObject(ProgrammingError): sqlstate = "42710"
class DuplicateAlias(ProgrammingError): sqlstate = "42712"
class DuplicateFunction(ProgrammingError): sqlstate = "42723"
class AmbiguousFunction(ProgrammingError): sqlstate = "42725"
class GroupingError(ProgrammingError): sqlstate = "42803"
class DatatypeMismatch(ProgrammingError): sqlstate = "42804"
class WrongObjectType(ProgrammingError): sqlstate = "42809"
class InvalidForeignKey(ProgrammingError): sqlstate = "42830"
class CannotCoerce(ProgrammingError): sqlstate = "42846"
class UndefinedFunction(ProgrammingError): sqlstate = "42883"
class GeneratedAlways(ProgrammingError): sqlstate = "428C9"
class ReservedName(ProgrammingError): sqlstate = "42939"
class UndefinedTable(ProgrammingError): sqlstate = "42P01"
class UndefinedParameter(ProgrammingError): sqlstate = "42P02"
class DuplicateCursor(ProgrammingError): sqlstate = "42P03"
class DuplicateDatabase(ProgrammingError): sqlstate = "42P04"
class DuplicatePreparedStatement(ProgrammingError): sqlstate = "42P05"
class DuplicateSchema(ProgrammingError): sqlstate = "42P06"
class DuplicateTable(ProgrammingError): sqlstate = "42P07"
class AmbiguousParameter(ProgrammingError): sqlstate = "42P08"
class AmbiguousAlias(ProgrammingError): sqlstate = "42P09"
class InvalidColumnReference(ProgrammingError): sqlstate = "42P10"
class InvalidCursorDefinition(ProgrammingError): sqlstate = "42P11"
class InvalidDatabaseDefinition(ProgrammingError): sqlstate = "42P12"
class InvalidFunctionDefinition(ProgrammingError): sqlstate = "42P13"
class InvalidPreparedStatementDefinition(ProgrammingError): sqlstate = "42P14"
class InvalidSchemaDefinition(ProgrammingError): sqlstate = "42P15"
class InvalidTableDefinition(ProgrammingError): sqlstate = "42P16"
class InvalidObjectDefinition(ProgrammingError): sqlstate = "42P17"
class IndeterminateDatatype(ProgrammingError): sqlstate = "42P18"
class InvalidRecursion(ProgrammingError): sqlstate = "42P19"
class WindowingError(ProgrammingError): sqlstate = "42P20"
class CollationMismatch(ProgrammingError): sqlstate = "42P21"
class IndeterminateCollation(ProgrammingError): sqlstate = "42P22"

class WithCheckOptionViolation(ProgrammingError): sqlstate = "44000"

class InsufficientResources(OperationalError): sqlstate = "53000"
class DiskFull(OperationalError): sqlstate = "53100"
class OutOfMemory(OperationalError): sqlstate = "53200"
class TooManyConnections(OperationalError): sqlstate = "53300"
class ConfigurationLimitExceeded(OperationalError): sqlstate = "53400"

class ProgramLimitExceeded(OperationalError): sqlstate = "54000"
class StatementTooComplex(OperationalError): sqlstate = "54001"
class TooManyColumns(OperationalError): sqlstate = "54011"
class TooManyArguments(OperationalError): sqlstate = "54023"

class ObjectNotInPrerequisiteState(OperationalError): sqlstate = "55000"
class ObjectInUse(OperationalError): sqlstate = "55006"
class CantChangeRuntimeParam(OperationalError): sqlstate = "55P02"
class LockNotAvailable(OperationalError): sqlstate = "55P03"
class UnsafeNewEnumValueUsage(OperationalError): sqlstate = "55P04"

class OperatorIntervention(OperationalError): sqlstate = "57000"
class QueryCanceled(OperationalError): sqlstate = "57014"
class AdminShutdown(OperationalError): sqlstate = "57P01"
class CrashShutdown(OperationalError): sqlstate = "57P02"
class CannotConnectNow(OperationalError): sqlstate = "57P03"
class DatabaseDropped(OperationalError): sqlstate = "57P04"
class IdleSessionTimeout(OperationalError): sqlstate = "57P05"

class SystemError(OperationalError): sqlstate = "58000"
class IoError(OperationalError): sqlstate = "58030"
class UndefinedFile(OperationalError): sqlstate = "58P01"
class DuplicateFile(OperationalError): sqlstate = "58P02"
class FileNameTooLong(OperationalError): sqlstate = "58P03"

class SnapshotTooOld(DatabaseError): sqlstate = "72000"

class ConfigFileError(OperationalError): sqlstate = "F0000"
class LockFileExists(OperationalError): sqlstate = "F0001"

class FdwError(OperationalError): sqlstate = "HV000"
class FdwOutOfMemory(OperationalError): sqlstate = "HV001"
class FdwDynamicParameterValueNeeded(OperationalError): sqlstate = "HV002"
class FdwInvalidDataType(OperationalError): sqlstate = "HV004"
class FdwColumnNameNotFound(OperationalError): sqlstate = "HV005"
class FdwInvalidDataTypeDescriptors(OperationalError): sqlstate = "HV006"
class FdwInvalidColumnName(OperationalError): sqlstate = "HV007"
class FdwInvalidColumnNumber(OperationalError): sqlstate = "HV008"
class FdwInvalidUseOfNullPointer(OperationalError): sqlstate = "HV009"
class FdwInvalidStringFormat(OperationalError): sqlstate = "HV00A"
class FdwInvalidHandle(OperationalError): sqlstate = "HV00B"
class FdwInvalidOptionIndex(OperationalError): sqlstate = "HV00C"
class FdwInvalidOptionName(OperationalError): sqlstate = "HV00D"
class FdwOptionNameNotFound(OperationalError): sqlstate = "HV00J"
class FdwReplyHandle(OperationalError): sqlstate = "HV00K"
class FdwUnableToCreateExecution(OperationalError): sqlstate = "HV00L"
class FdwUnableToCreateReply(OperationalError): sqlstate = "HV00M"
class FdwUnableToEstablishConnection(OperationalError): sqlstate = "HV00N"
class FdwNoSchemas(OperationalError): sqlstate = "HV00P"
class FdwSchemaNotFound(OperationalError): sqlstate = "HV00Q"
class FdwTableNotFound(OperationalError): sqlstate = "HV00R"
class FdwFunctionSequenceError(OperationalError): sqlstate = "HV010"
class FdwTooManyHandles(OperationalError): sqlstate = "HV014"
class FdwInconsistentDescriptorInformation(OperationalError): sqlstate = "HV021"
class FdwInvalidAttributeValue(OperationalError): sqlstate = "HV024"
class FdwInvalidStringLengthOrBufferLength(OperationalError): sqlstate = "HV090"
class FdwInvalidDescriptorFieldIdentifier(OperationalError): sqlstate = "HV091"

class PlpgsqlError(ProgrammingError): sqlstate = "P0000"
class RaiseException(ProgrammingError): sqlstate = "P0001"
class NoDataFound(ProgrammingError): sqlstate = "P0002"
class TooManyRows(ProgrammingError): sqlstate = "P0003"
class AssertFailure(ProgrammingError): sqlstate = "P0004"

class InternalServerError(InternalError): sqlstate = "XX000"
class DataCorrupted(InternalError): sqlstate = "XX001"
class IndexCorrupted(InternalError): sqlstate = "XX002"
